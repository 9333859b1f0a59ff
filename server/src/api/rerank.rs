//! `/v1/rerank`, in the form of Jina and Cohere, which vLLM and llama-server share.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::embeddings::{MAX_INPUTS, collect_inputs, read_inputs};
use super::fields::{Fields, must_be};
use super::input::Input;
use super::refusal::Refusal;
use super::state::{Server, Upload};
use crate::answer::new_id;
use crate::llama::Task;

struct Request {
    query: String,
    documents: Vec<String>,
    top_n: usize,
    returns_documents: bool,
    /// Whether the model's number is to be turned into one from 0 to 1.
    is_activated: bool,
}

fn parse(mut fields: Fields) -> Result<Request, ApiError> {
    for name in ["truncate_prompt_tokens", "max_tokens_per_doc", "max_tokens_per_query", "max_chunks_per_doc"] {
        fields.refuse(name, &[json!(0)], "Shorten the texts yourself.")?;
    }
    for name in ["rank_fields", "instruction"] {
        fields.refuse(name, &[], "Leave it out.")?;
    }
    let text = |document: &Value| document.as_str().or(document["text"].as_str()).map(String::from);
    let documents: Option<Vec<_>> = fields.value("documents").as_array().and_then(|all| all.iter().map(text).collect());
    let documents = documents.filter(|documents| (1..=MAX_INPUTS).contains(&documents.len()));
    Ok(Request {
        query: fields.take("query", "a string")?.ok_or_else(|| must_be("query", "a string"))?,
        documents: documents.ok_or_else(|| must_be("documents", format_args!("a list of 1 to {MAX_INPUTS} texts")))?,
        // For vLLM, 0 is all.
        top_n: fields.limit("top_n")?.filter(|&count| count > 0).map_or(usize::MAX, |count| count as usize),
        returns_documents: fields.flag("return_documents", true)?,
        is_activated: fields.flag("use_activation", false)?,
    })
}

pub async fn rerank(State(server): State<Arc<Server>>, body: Upload) -> Result<Json<Value>, Refusal> {
    let prepared = server.prepare(body, |loaded, fields| {
        loaded.check_task(Task::Rerank)?;
        let mut request = parse(fields)?;
        request.is_activated &= !loaded.scores_chances;
        loaded.room("query").check_bytes(request.query.len())?;
        let pairs = request.documents.iter().map(|document| {
            let document = Input::Text(document.clone());
            loaded
                .room("documents")
                .fit(document, |tokenizer, document| tokenizer.encode_pair(&request.query, document))
        });
        Ok((collect_inputs(pairs, "documents")?, request))
    });
    let (pairs, request) = prepared.await?;
    let (scores, mut answer) = read_inputs(&server, pairs).await?;
    let mut ranked: Vec<_> = scores.iter().map(|scores| scores[0]).enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let result = |&(index, score): &(usize, f32)| {
        let score = if request.is_activated { (1.0 + (-score).exp()).recip() } else { score };
        let mut result = json!({"index": index, "relevance_score": score});
        if request.returns_documents {
            result["document"] = json!({"text": request.documents[index]});
        }
        result
    };
    answer["id"] = new_id("rerank-").into();
    answer["results"] = ranked.iter().take(request.top_n).map(result).collect();
    Ok(Json(answer))
}
