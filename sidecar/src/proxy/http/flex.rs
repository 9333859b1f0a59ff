//! Runs a flex request so that it can make way at any moment: nothing of its answer is sent until all of it has come.

use http::Response;
use http_body_util::BodyExt;
use tokio::sync::oneshot;
use weir_protocol::error::ApiError;
use weir_relay::api::format::Format;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::lifecycle::Phase;
use weir_relay::http::message::is_stream;
use weir_relay::http::whole::MAX_BUFFER_BYTES;

use super::state::Proxy;
use crate::proxy::slots::ledger::TaskId;

type Answer = Result<Response<AnswerBody>, ApiError>;

/// The whole of `answer`, or `None` if the request has had to make way. `stop` ends when the ledger says so.
pub async fn run(
    proxy: &Proxy,
    format: &'static dyn Format,
    id: TaskId,
    stop: oneshot::Receiver<()>,
    answer: impl Future<Output = Answer>,
) -> Option<Answer> {
    let pod = &proxy.pod;
    let make_way = || pod.ledger.lock().stop_flex(pod.now(), id);
    let whole = async {
        let mut response = match answer.await {
            Ok(response) if is_stream(&response) => response,
            other => return Some(other),
        };
        let mut held = Vec::new();
        let mut memory = proxy.flex_streams.reservation();
        while let Some(Ok(frame)) = response.body_mut().frame().await {
            held.extend_from_slice(&frame.into_data().unwrap_or_default());
            if held.len() > MAX_BUFFER_BYTES && !memory.grow_to(held.len()) {
                make_way();
                return None;
            }
        }
        // Nothing has been sent yet, so a gateway can still try another pod.
        if held.ends_with(format.cut_event().as_bytes()) {
            return Some(Err(ApiError::cut_short()));
        }
        Some(Ok(response.map(|_| AnswerBody::whole(memory.attach_to(held.into())))))
    };
    let stopped = async {
        // The ledger also lets go of a request that has ended, whose last bytes may still be on their way.
        if stop.await.is_err() && !pod.ledger.lock().has_made_way(id) {
            std::future::pending::<()>().await;
        }
    };
    // A pod that is going would otherwise keep its GPUs for work that can wait.
    let drained = async {
        pod.lifecycle.reached(Phase::Draining).await;
        make_way();
    };
    tokio::select! {
        biased;
        answer = whole => answer,
        () = stopped => None,
        () = drained => None,
    }
}
