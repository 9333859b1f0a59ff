//! Says the same conversation in a plainer way, for a template that would refuse it or leave a part of it out.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::{Value, json};

use super::conversation::text_of;

/// Those at the start become one, and later ones become the user's.
pub fn keep_one_system_message(messages: &mut Vec<Value>) {
    let is_system = |message: &Value| message["role"] == "system" || message["role"] == "developer";
    while messages.len() > 1 && messages[..2].iter().all(is_system) {
        let second = messages.remove(1);
        append(&mut messages[0], &second);
    }
    for message in messages.iter_mut().skip(1).filter(|message| is_system(message)) {
        message["role"] = "user".into();
    }
}

/// A turn with several calls becomes a turn for each, followed by its result.
pub fn make_one_call_a_turn(messages: &mut Vec<Value>) {
    let mut rest = std::mem::take(messages).into_iter().peekable();
    while let Some(mut message) = rest.next() {
        let calls = message["tool_calls"].as_array().filter(|calls| calls.len() > 1).cloned();
        let Some(calls) = calls else {
            messages.push(message);
            continue;
        };
        let mut results: Vec<_> = std::iter::from_fn(|| rest.next_if(|next| next["role"] == "tool")).collect();
        for call in calls {
            let has_ids = results.iter().any(|result| result["tool_call_id"].is_string());
            let own = results.iter().position(|result| !has_ids || result["tool_call_id"] == call["id"]);
            message["tool_calls"] = json!([call]);
            messages.push(std::mem::replace(&mut message, json!({"role": "assistant", "content": ""})));
            messages.extend(own.map(|own| results.remove(own)));
        }
        messages.append(&mut results);
    }
}

/// For templates that insist on turns. What the user says after their own message, or after a result, joins that.
pub fn take_turns(messages: &mut Vec<Value>) {
    messages.dedup_by(|next, last| {
        let joins = next["role"] == "user" && (last["role"] == "user" || last["role"] == "tool");
        if joins {
            append(last, next);
        }
        joins
    });
}

/// Mistral's templates take only ids of nine letters and digits, and many take only arguments that are an object.
pub fn regularise_calls(messages: &mut [Value]) {
    let shorten = |id: &mut Value| {
        if let Some(text) = id.as_str().filter(|text| text.len() != 9) {
            *id = format!("{:09x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(text) >> 28).into();
        }
    };
    for message in messages {
        message.get_mut("tool_call_id").into_iter().for_each(shorten);
        for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
            shorten(&mut call["id"]);
            let arguments = &mut call["function"]["arguments"];
            if let Ok(other) = serde_json::from_str::<Value>(arguments.as_str().unwrap_or_default())
                && !other.is_object()
            {
                *arguments = json!({"arguments": other}).to_string().into();
            }
        }
    }
}

fn append(message: &mut Value, next: &Value) {
    message["content"] = format!("{}\n\n{}", text_of(&message["content"]), text_of(&next["content"])).into();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a role's first letter, and then the text. The assistant's text is the ids of its calls.
    fn adapted(conversation: &str, adapt: fn(&mut Vec<Value>)) -> String {
        let message = |word: &str| match word.split_at(1) {
            ("a", ids) => {
                json!({"role": "assistant", "tool_calls": ids.chars().map(|id| json!({"id": id})).collect::<Value>()})
            }
            ("t", id) => json!({"role": "tool", "tool_call_id": id, "content": id}),
            (role, text) => json!({"role": if role == "u" { "user" } else { "system" }, "content": text}),
        };
        let mut messages: Vec<_> = conversation.split(' ').map(message).collect();
        adapt(&mut messages);
        let word = |message: &Value| {
            let ids = message["tool_calls"].as_array().into_iter().flatten().filter_map(|call| call["id"].as_str());
            let text = text_of(&message["content"]).replace("\n\n", "+");
            format!("{}{text}{}", &message["role"].as_str().unwrap()[..1], ids.collect::<String>())
        };
        messages.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn nothing_is_lost_and_each_result_stays_with_its_call() {
        assert_eq!(adapted("s1 s2 s3 u4 s5 u6", keep_one_system_message), "s1+2+3 u4 u5 u6");
        assert_eq!(adapted("u0 a123 t3 t9 t1 u4 a5 t5", make_one_call_a_turn), "u0 a1 t1 a2 a3 t3 t9 u4 a5 t5");
        assert_eq!(adapted("s0 u1 u2 a3 t3 u4 a5 u6", take_turns), "s0 u1+2 a3 t3+4 a5 u6");
    }
}
