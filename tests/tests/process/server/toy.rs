//! Tiny models from `tests/model/toy.py`, and engines that serve any model with no sidecar.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use weir_testkit::client::events;

use crate::harness::{PATIENCE, Process, command};
use crate::support::{eventually, repository, test_path};

pub const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// In llama.cpp's source.
pub fn models_folder() -> PathBuf {
    test_path("WEIR_TEST_LLAMA_CPP").join("models")
}

pub fn template(name: &str) -> String {
    std::fs::read_to_string(models_folder().join(format!("templates/{name}.jinja"))).unwrap()
}

pub async fn toy(spec: Value) -> TempPath {
    let path = tempfile::NamedTempFile::with_suffix(".gguf").unwrap().into_temp_path();
    let mut python = Command::new(test_path("WEIR_TEST_PYTHON"));
    python.arg(repository().join("tests/model/toy.py")).arg(&path).stdin(Stdio::piped());
    let mut child = python.env("OPENBLAS_NUM_THREADS", "1").spawn().unwrap();
    child.stdin.take().unwrap().write_all(spec.to_string().as_bytes()).await.unwrap();
    assert!(child.wait().await.unwrap().success());
    path
}

/// A model that always writes `script`, whose tokens are parted by `·`.
pub async fn saying(template: &str, script: &str) -> Engine {
    let says: Vec<_> = script.split('·').collect();
    let model =
        toy(json!({"template": template, "says": says, "end": "<|im_end|>", "controls": ["<|im_start|>"]})).await;
    Engine::ours(&model, "").await
}

pub struct Engine(pub Process);

/// What a client makes of a chat's answer.
#[derive(Debug, Default, PartialEq)]
pub struct Said {
    pub thoughts: String,
    pub text: String,
    pub calls: Vec<(String, String)>,
    pub reason: String,
}

impl Engine {
    pub async fn ours(model: &Path, flags: &str) -> Self {
        let mut server = command("weir-server", &format!("--listen 127.0.0.1:0 --threads 1 {flags} --model"));
        Self::ready(Process::start(server.arg(model), 1).await).await
    }

    pub async fn llama_server(program: impl AsRef<OsStr>, model: &Path, flags: &str) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let flags = format!("--host 127.0.0.1 --port {port} --threads 1 {flags} --model");
        let mut server = Command::new(program);
        let server = server.args(flags.split_whitespace()).arg(model).kill_on_drop(true);
        Self::ready(Process::start(server, 0).await.listening_on(port)).await
    }

    async fn ready(process: Process) -> Self {
        let state = async || (process.get("/health").send().await.map(|it| it.status().as_u16()).ok(), process.log());
        eventually(PATIENCE, state, |(status, _)| *status == Some(200)).await;
        Self(process)
    }

    pub async fn try_post(&self, route: &str, body: &Value) -> (u16, Value) {
        let response = self.0.post(route).json(body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub async fn post(&self, route: &str, body: &Value) -> Value {
        let (status, answer) = self.try_post(route, body).await;
        assert_eq!(status, 200, "{body} gave {answer}");
        answer
    }

    /// Of a chat, which is greedy and has a question unless `fields` say otherwise.
    pub async fn answer(&self, fields: &Value) -> Value {
        self.post("/v1/chat/completions", &chat(fields)).await
    }

    /// The text that the model gets.
    pub async fn prompt(&self, fields: &Value) -> String {
        let tokens = self.post("/tokenize", &chat(fields)).await;
        self.post("/detokenize", &tokens).await["content"].as_str().unwrap().into()
    }

    /// It must be the same in a stream.
    pub async fn said(&self, fields: &Value) -> Said {
        let whole = Said::of(&[self.answer(fields).await], "message");
        let mut body = chat(fields);
        body["stream"] = true.into();
        let stream = self.0.post("/v1/chat/completions").json(&body).send().await.unwrap().text().await.unwrap();
        assert_eq!(Said::of(&events(&stream).unwrap(), "delta"), whole, "{stream}");
        whole
    }
}

pub fn chat(fields: &Value) -> Value {
    let mut body = json!({"messages": [{"role": "user", "content": "How is the weather in Rome?"}], "temperature": 0, "max_tokens": 200});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

impl Said {
    pub fn text(thoughts: &str, text: &str) -> Self {
        Self { thoughts: thoughts.into(), text: text.into(), calls: Vec::new(), reason: "stop".into() }
    }

    fn of(chunks: &[Value], key: &str) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut said = Self::default();
        for choice in chunks.iter().map(|chunk| &chunk["choices"][0]) {
            said.thoughts += &text(&choice[key]["reasoning_content"]);
            said.text += &text(&choice[key]["content"]);
            said.reason += &text(&choice["finish_reason"]);
            for call in choice[key]["tool_calls"].as_array().into_iter().flatten() {
                if call["id"].is_string() {
                    said.calls.push(Default::default());
                }
                let (name, arguments) = said.calls.last_mut().unwrap();
                *name += &text(&call["function"]["name"]);
                *arguments += &text(&call["function"]["arguments"]);
            }
        }
        said
    }
}

pub fn weather_tool() -> Value {
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}, "required": ["city"]});
    json!({"type": "function", "function": {"name": "weather", "description": "Tells the weather", "parameters": parameters}})
}
