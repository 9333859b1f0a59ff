// C functions over the chat templates and parsers of llama.cpp's `common` library. chat.rs is the other half.
// Each takes JSON, and returns {"Ok": ...} or {"Err": "why"} in memory that the caller frees.

#include <cstdio>
#include <cstring>
#include <exception>
#include <unistd.h>

#include "chat.h"
#include "log.h"

using json = common_json;

template <typename Work> static char * reply(Work work) {
    json result = json::object();
    try {
        result["Ok"] = work();
    } catch (const std::exception & error) {
        result = json{{"Err", error.what()}};
    }
    return strdup(result.dump_safe().c_str());
}

static common_chat_templates_inputs inputs_of(const json & request) {
    common_chat_templates_inputs inputs;
    inputs.messages = common_chat_msgs_parse_oaicompat(request.at("messages"));
    inputs.tools = common_chat_tools_parse_oaicompat(request.at("tools"));
    inputs.tool_choice = common_chat_tool_choice_parse_oaicompat(request.at("tool_choice"));
    inputs.parallel_tool_calls = request.at("parallel_tool_calls").get<bool>();
    inputs.add_generation_prompt = request.at("add_generation_prompt").get<bool>();
    inputs.continue_final_message = common_chat_continuation_parse(request.at("continue_final_message"));
    inputs.enable_thinking = request.at("enable_thinking").get<bool>();
    const bool separates = request.at("separate_thoughts").get<bool>();
    inputs.reasoning_format = separates ? COMMON_REASONING_FORMAT_DEEPSEEK : COMMON_REASONING_FORMAT_NONE;
    for (const auto & [name, value] : request.at("variables").items()) {
        inputs.chat_template_kwargs[name] = value.dump();
    }
    return inputs;
}

static json triggers_of(const common_chat_params & applied) {
    json triggers = json::array();
    for (const auto & trigger : applied.grammar_triggers) {
        if (trigger.type == COMMON_GRAMMAR_TRIGGER_TYPE_WORD) {
            triggers.push_back(json{{"pattern", regex_escape(trigger.value)}, {"word", trigger.value}});
        } else if (trigger.type == COMMON_GRAMMAR_TRIGGER_TYPE_PATTERN) {
            triggers.push_back(json{{"pattern", trigger.value}});
        } else {
            throw std::runtime_error("its tool calls begin in a way that Weir does not know");
        }
    }
    return triggers;
}

extern "C" {

// The library logs answers that it cannot parse, and prints schemas and grammars that it cannot use.
void weir_chat_keep_quiet() {
    common_log_set_verbosity_thold(-1);
    if (FILE * nowhere = fopen("/dev/null", "w")) {
        stderr = nowhere;
        ggml_set_abort_callback([](const char * why) { dprintf(STDERR_FILENO, "%s\n", why); });
        std::set_terminate([] { GGML_ABORT("llama.cpp threw an exception that nothing caught"); });
    }
}

// An empty `source` is the model's own.
char * weir_template_new(const llama_model * model, const char * source, common_chat_templates ** made) {
    return reply([&] {
        auto templates = common_chat_templates_init(model, source);
        const json abilities = common_chat_templates_get_caps(templates.get());
        *made = templates.release();
        return abilities;
    });
}

void weir_template_free(common_chat_templates * templates) {
    common_chat_templates_free(templates);
}

char * weir_template_apply(const common_chat_templates * templates, const char * request, common_chat_parser_params ** made) {
    return reply([&] {
        const auto inputs = inputs_of(json::parse(request));
        const auto applied = common_chat_templates_apply(templates, inputs);
        auto parser = std::make_unique<common_chat_parser_params>(applied);
        parser->reasoning_format = inputs.reasoning_format;
        parser->parser.load(applied.parser);
        const json result = {
            {"prompt", applied.prompt},
            {"generation_prompt", applied.generation_prompt},
            {"grammar", applied.grammar},
            {"triggers", applied.grammar_lazy ? triggers_of(applied) : json::array()},
            {"can_think", applied.supports_thinking},
            {"thoughts_start", applied.thinking_start_tag},
            {"thoughts_ends", applied.thinking_end_tags},
            {"markers", applied.preserved_tokens},
            {"stops", applied.additional_stops},
        };
        *made = parser.release();
        return result;
    });
}

void weir_parser_free(common_chat_parser_params * parser) {
    delete parser;
}

char * weir_parser_parse(const common_chat_parser_params * parser, const char * text, size_t length, bool is_partial) {
    return reply([&] {
        const auto message = common_chat_parse(std::string(text, length), is_partial, *parser);
        json calls = json::array();
        for (const auto & call : message.tool_calls) {
            calls.push_back(json{{"id", call.id}, {"name", call.name}, {"arguments", call.arguments}});
        }
        return json{{"thoughts", message.reasoning_content}, {"text", message.content}, {"calls", calls}};
    });
}

}
