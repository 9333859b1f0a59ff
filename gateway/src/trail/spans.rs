//! OpenTelemetry spans, named by its conventions for generative AI.

use std::collections::HashMap;
use std::time::SystemTime;

use anyhow::Context as _;
use http::{HeaderMap, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::facts::Facts;

const NAME: &str = "weir-gateway";
const TRACE_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

pub struct Exporter {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// One request's span. Those under it are made when it ends.
pub struct Spans {
    tracer: SdkTracer,
    context: Context,
    operation: &'static str,
}

impl Exporter {
    /// `None` unless the standard variables name an endpoint.
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        let variable = |name| std::env::var(name).unwrap_or_default().to_ascii_lowercase();
        let is_set = |name| !variable(name).is_empty();
        let has_endpoint = is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
        if !has_endpoint || variable("OTEL_SDK_DISABLED") == "true" || variable("OTEL_TRACES_EXPORTER") == "none" {
            return Ok(None);
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().build().context("cannot export spans")?;
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") && !variable("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=") {
            resource = resource.with_service_name(NAME);
        }
        let provider =
            SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build();
        Ok(Some(Self { tracer: provider.tracer(NAME), provider }))
    }

    /// `kind` is the format's label.
    pub fn begin(&self, facts: &Facts, kind: &'static str, headers: &mut HeaderMap) -> Spans {
        let operation = match kind {
            "chat" | "message" | "response" => "chat",
            "completion" => "text_completion",
            "embedding" => "embeddings",
            other => other,
        };
        let text = |name: &str| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned()));
        let mut carrier: HashMap<_, _> = TRACE_HEADERS.into_iter().filter_map(text).collect();
        let propagator = TraceContextPropagator::new();
        let parent = propagator.extract_with_context(&Context::new(), &carrier);
        let span = self.tracer.span_builder(operation).with_kind(SpanKind::Client).with_start_time(facts.arrived);
        let context = parent.with_span(span.start_with_context(&self.tracer, &parent));
        propagator.inject_context(&context, &mut carrier);
        if let Some(Ok(parent)) = carrier.remove("traceparent").map(HeaderValue::try_from) {
            headers.insert("traceparent", parent);
        }
        Spans { tracer: self.tracer.clone(), context, operation }
    }

    pub fn shut_down(&self) {
        if let Err(error) = self.provider.shutdown() {
            tracing::warn!(%error, "cannot send the last spans");
        }
    }
}

impl Spans {
    pub fn trace_id(&self) -> String {
        self.context.span().span_context().trace_id().to_string()
    }

    pub fn end(self, facts: &Facts, ended: SystemTime) {
        let span = self.context.span();
        if !span.is_recording() {
            return;
        }
        if facts.service.is_some() {
            let started = facts.wait_ended(ended);
            self.part("wait", facts.arrived, started);
            // An unstreamed answer comes all at once.
            let first_token = facts.first_token.filter(|_| facts.is_streamed);
            if facts.is_streamed && started < ended {
                self.part("first token", started, first_token.unwrap_or(ended));
            }
            if facts.first_token.is_some() {
                self.part("answer", first_token.unwrap_or(started), ended);
            }
        }
        if let Some(model) = &facts.model {
            span.update_name(format!("{} {model}", self.operation));
        }
        span.set_attributes(self.attributes(facts));
        if let Some(problem) = facts.problem() {
            span.set_status(Status::error(problem));
        }
        span.end_with_timestamp(ended);
    }

    fn part(&self, name: &'static str, from: SystemTime, until: SystemTime) {
        let span = self.tracer.span_builder(name).with_start_time(from);
        span.start_with_context(&self.tracer, &self.context).end_with_timestamp(until);
    }

    fn attributes(&self, facts: &Facts) -> impl Iterator<Item = KeyValue> {
        let text = |name, value: Option<&str>| Some(KeyValue::new(name, value?.to_owned()));
        let count = |name, value: Option<u32>| Some(KeyValue::new(name, i64::from(value?)));
        let used = facts.first_token.map(|_| facts.used);
        let first_chunk =
            facts.first_token.filter(|_| facts.is_streamed).and_then(|it| it.duration_since(facts.arrived).ok());
        let attributes = [
            text("gen_ai.operation.name", Some(self.operation)),
            text("gen_ai.provider.name", Some("weir")),
            text("gen_ai.request.model", facts.model.as_deref()),
            Some(KeyValue::new("gen_ai.request.stream", facts.is_streamed)),
            count("gen_ai.request.max_tokens", facts.most_output_tokens),
            text("gen_ai.response.model", facts.service.as_deref()),
            first_chunk.map(|time| KeyValue::new("gen_ai.response.time_to_first_chunk", time.as_secs_f64())),
            count("gen_ai.usage.input_tokens", used.map(|used| used.prompt)),
            count("gen_ai.usage.cache_read.input_tokens", used.map(|used| used.cached)),
            count("gen_ai.usage.output_tokens", used.map(|used| used.generated)),
            facts.pod.map(|pod| KeyValue::new("server.address", pod.ip().to_string())),
            count("http.response.status_code", facts.status.map(Into::into)),
            text("error.type", facts.problem()),
            text("weir.caller", facts.caller.as_deref()),
            text("weir.request_id", Some(&facts.id)),
        ];
        attributes.into_iter().flatten()
    }
}
