//! LocalAI's `backend.Backend/GetMetrics`, with reflection so that a client needs no .proto file.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::post;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto,
    ServiceDescriptorProto,
};
use tonic::server::{Grpc, UnaryService};
use tonic_prost::ProstCodec;
use tonic_reflection::server::Builder;
use weir_protocol::report::Totals;

use super::state::Proxy;

#[derive(Clone, PartialEq, prost::Message)]
struct MetricsRequest {}

#[derive(Clone, PartialEq, prost::Message)]
struct MetricsResponse {
    #[prost(int32, tag = "1")]
    slot_id: i32,
    /// Always empty: a prompt never leaves its request.
    #[prost(string, tag = "2")]
    prompt_json_for_slot: String,
    #[prost(float, tag = "3")]
    tokens_per_second: f32,
    #[prost(int32, tag = "4")]
    tokens_generated: i32,
    #[prost(int32, tag = "5")]
    prompt_tokens_processed: i32,
}

impl MetricsResponse {
    fn new(tokens_per_second: f64, totals: Totals) -> Self {
        Self {
            tokens_per_second: tokens_per_second as f32,
            tokens_generated: totals.generated_tokens.try_into().unwrap_or(i32::MAX),
            prompt_tokens_processed: totals.prompt_tokens.try_into().unwrap_or(i32::MAX),
            ..Self::default()
        }
    }
}

impl UnaryService<MetricsRequest> for MetricsResponse {
    type Response = Self;
    type Future = Ready<tonic::Result<tonic::Response<Self>>>;

    fn call(&mut self, _: tonic::Request<MetricsRequest>) -> Self::Future {
        ready(Ok(tonic::Response::new(self.clone())))
    }
}

pub fn router() -> anyhow::Result<Router<Arc<Proxy>>> {
    let reflection = || Builder::configure().register_file_descriptor_set(descriptors());
    Ok(Router::new()
        .route("/backend.Backend/GetMetrics", post(get_metrics))
        .route_service("/grpc.reflection.v1.ServerReflection/{method}", reflection().build_v1()?)
        .route_service("/grpc.reflection.v1alpha.ServerReflection/{method}", reflection().build_v1alpha()?))
}

async fn get_metrics(
    State(proxy): State<Arc<Proxy>>,
    request: Request,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    let load = proxy.pod.ledger.lock().load(proxy.pod.now());
    Ok(Grpc::new(ProstCodec::default()).unary(MetricsResponse::new(load.tokens_per_second, load.totals), request).await)
}

fn descriptors() -> FileDescriptorSet {
    let response_fields = [
        ("slot_id", Type::Int32),
        ("prompt_json_for_slot", Type::String),
        ("tokens_per_second", Type::Float),
        ("tokens_generated", Type::Int32),
        ("prompt_tokens_processed", Type::Int32),
    ];
    let message = |name: &str, fields: &[(&str, Type)]| {
        let field = fields.iter().zip(1..).map(|(&(name, kind), number)| FieldDescriptorProto {
            name: Some(name.into()),
            number: Some(number),
            label: Some(Label::Optional.into()),
            r#type: Some(kind.into()),
            ..Default::default()
        });
        DescriptorProto { name: Some(name.into()), field: field.collect(), ..Default::default() }
    };
    let method = MethodDescriptorProto {
        name: Some("GetMetrics".into()),
        input_type: Some(".backend.MetricsRequest".into()),
        output_type: Some(".backend.MetricsResponse".into()),
        ..Default::default()
    };
    let file = FileDescriptorProto {
        name: Some("backend.proto".into()),
        package: Some("backend".into()),
        syntax: Some("proto3".into()),
        message_type: vec![message("MetricsRequest", &[]), message("MetricsResponse", &response_fields)],
        service: vec![ServiceDescriptorProto { name: Some("Backend".into()), method: vec![method], options: None }],
        ..Default::default()
    };
    FileDescriptorSet { file: vec![file] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_stop_at_the_largest_int32() {
        let response =
            MetricsResponse::new(0.0, Totals { generated_tokens: 1 << 31, prompt_tokens: 7, ..Totals::default() });
        assert_eq!((response.tokens_generated, response.prompt_tokens_processed), (i32::MAX, 7));
    }
}
