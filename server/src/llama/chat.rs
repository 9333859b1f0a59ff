//! Chat templates, and parsers for what each family of models writes, from llama.cpp's `common` library.
#![expect(unsafe_code, reason = "llama-cpp-2 does not wrap this part of the library")]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Model;

// These are in chat.cpp.
unsafe extern "C" {
    #[link_name = "weir_chat_keep_quiet"]
    fn keep_quiet();
    fn weir_template_new(model: *const c_void, source: *const c_char, made: &mut *mut c_void) -> *mut c_char;
    fn weir_template_free(template: *mut c_void);
    fn weir_template_apply(template: *const c_void, request: *const c_char, made: &mut *mut c_void) -> *mut c_char;
    fn weir_parser_free(parser: *mut c_void);
    fn weir_parser_parse(parser: *const c_void, text: *const u8, length: usize, is_partial: bool) -> *mut c_char;
}

/// Keeps users' text out of the log.
pub fn silence() {
    // SAFETY: it is called before llama.cpp has any other work, on any thread.
    unsafe { keep_quiet() }
}

/// What a template does with the parts of a conversation, as the library has found by trying.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Abilities {
    pub supports_tools: bool,
    pub supports_tool_calls: bool,
    pub supports_system_role: bool,
    pub supports_parallel_tool_calls: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolChoice {
    None,
    Auto,
    Required,
}

/// What a template is applied to. Messages and tools are in OpenAI's form.
#[derive(Clone, Copy, Serialize)]
pub struct Inputs<'a> {
    pub messages: &'a [Value],
    pub tools: &'a [Value],
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: bool,
    pub add_generation_prompt: bool,
    pub continue_final_message: bool,
    pub enable_thinking: bool,
    pub separate_thoughts: bool,
    pub variables: &'a Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Applied {
    pub prompt: String,
    /// The end of the prompt, which begins the answer.
    pub generation_prompt: String,
    /// GBNF for tool calls, or empty. With no `triggers`, it covers the generation prompt and the whole answer.
    pub grammar: String,
    pub triggers: Vec<Trigger>,
    pub can_think: bool,
    pub thoughts_start: String,
    pub thoughts_ends: Vec<String>,
    /// Texts that the parser must see, even if they are control tokens.
    pub markers: Vec<String>,
    pub stops: Vec<String>,
}

impl Applied {
    /// None, unless each call begins with one of a few fixed texts.
    pub fn call_openings(&self) -> Vec<String> {
        self.triggers.iter().map(|trigger| trigger.word.clone()).collect::<Option<_>>().unwrap_or_default()
    }
}

/// Text from which the grammar applies.
#[derive(Deserialize)]
pub struct Trigger {
    pub pattern: String,
    /// The only text that matches, if there is just one.
    pub word: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
pub struct Parsed {
    pub thoughts: String,
    pub text: String,
    pub calls: Vec<ParsedCall>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct ParsedCall {
    /// Empty, unless the model writes its own.
    pub id: String,
    pub name: String,
    pub arguments: String,
}

pub struct Template {
    handle: *mut c_void,
    pub abilities: Abilities,
}

pub struct Parser(*mut c_void);

// SAFETY: neither changes once it is made. llama-server also shares them between its threads.
unsafe impl Send for Template {}
unsafe impl Sync for Template {}
unsafe impl Send for Parser {}
unsafe impl Sync for Parser {}

impl Template {
    /// An empty `source` is the model's own.
    pub fn new(model: &Model, source: &str) -> Result<Self, String> {
        let source = CString::new(source).map_err(|error| error.to_string())?;
        let mut handle = null_mut();
        // SAFETY: a `LlamaModel` is a transparent wrapper of llama.cpp's pointer. The template copies what it needs.
        let abilities = unsafe {
            let weights = *std::ptr::from_ref(&model.weights).cast::<*const c_void>();
            take_reply(weir_template_new(weights, source.as_ptr(), &mut handle))?
        };
        Ok(Self { handle, abilities })
    }

    pub fn apply(&self, inputs: &Inputs) -> Result<(Applied, Parser), String> {
        let request = serde_json::to_vec(inputs).map_err(|error| error.to_string())?;
        let request = CString::new(request).map_err(|error| error.to_string())?;
        let mut parser = Parser(null_mut());
        // SAFETY: the handle lives as long as `self`.
        let applied = unsafe { take_reply(weir_template_apply(self.handle, request.as_ptr(), &mut parser.0))? };
        Ok((applied, parser))
    }
}

impl Parser {
    /// Reads an answer from its start. One that `is_partial` may go on.
    pub fn parse(&self, text: &str, is_partial: bool) -> Result<Parsed, String> {
        // SAFETY: the handle lives as long as `self`, and the text is copied.
        unsafe { take_reply(weir_parser_parse(self.0, text.as_ptr(), text.len(), is_partial)) }
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        unsafe { weir_template_free(self.handle) }
    }
}

impl Drop for Parser {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle, which may be null.
        unsafe { weir_parser_free(self.0) }
    }
}

/// # Safety
/// `reply` is what a function of chat.cpp has just returned.
unsafe fn take_reply<T: DeserializeOwned>(reply: *mut c_char) -> Result<T, String> {
    if reply.is_null() {
        return Err("there is no memory left".into());
    }
    // SAFETY: it is a C string from `strdup`, and is not used once it is freed.
    let result = serde_json::from_slice(unsafe { CStr::from_ptr(reply) }.to_bytes());
    unsafe { libc::free(reply.cast()) };
    result.map_err(|error| error.to_string())?
}
