//! Finds the services that a request is for, among those that its client may try.

use std::sync::Arc;

use weir_crds::ModelAliasSpec;
use weir_protocol::adapters;
use weir_protocol::error::ApiError;

use super::identify::Client;
use super::shared::Shared;
use crate::catalog::aliases;
use crate::catalog::error::unknown_service;
use crate::catalog::service::Service;

pub struct Destination {
    pub service: Arc<Service>,
    pub alias: Option<Alias>,
}

pub struct Alias {
    pub name: String,
    /// The services to try after the first, in order.
    pub others: Vec<Arc<Service>>,
}

pub fn by_name(shared: &Shared, client: &Client, name: &str) -> Result<Arc<Service>, ApiError> {
    match shared.catalog.get(name) {
        Some(service) if client.may_try(&service, name) => Ok(service),
        found => Err(refusal(shared, client, found.is_some())),
    }
}

/// `opening` stands for the request's conversation.
pub fn by_model(
    shared: &Shared,
    client: &Client,
    model: Option<&str>,
    opening: impl FnOnce() -> Option<String>,
) -> Result<Destination, ApiError> {
    let model = model.ok_or_else(|| ApiError::invalid_field("model", "must name a service, as NAMESPACE/NAME."))?;
    // Clients that were made for Ollama add a tag, such as `:latest`. No service's name has a colon.
    let untagged = model.split_once(':').map_or(model, |(name, _tag)| name);
    let aliases = &shared.catalog.aliases;
    if !aliases.is_empty() {
        let bare = if model.contains('/') { untagged } else { model.strip_suffix(":latest").unwrap_or(model) };
        for name in [model, bare, &format!("{model}:latest")] {
            if let Some(alias) = aliases.get(name) {
                return through_alias(shared, client, name, &alias, opening);
            }
        }
    }
    // An adapter is NAMESPACE/NAME/ADAPTER.
    let adapter_at = untagged.match_indices('/').nth(1).map(|(at, _)| at);
    let service = by_name(shared, client, &untagged[..adapter_at.unwrap_or(untagged.len())])?;
    if adapter_at.is_some_and(|at| !service.adapter_names().iter().any(|name| *name == untagged[at + 1..])) {
        return Err(adapters::unknown());
    }
    Ok(Destination { service, alias: None })
}

fn through_alias(
    shared: &Shared,
    client: &Client,
    name: &str,
    alias: &ModelAliasSpec,
    opening: impl FnOnce() -> Option<String>,
) -> Result<Destination, ApiError> {
    let services = aliases::order(alias, opening).into_iter().filter_map(|service| shared.catalog.get(service));
    let mut allowed = services.filter(|service| client.may_try(service, name));
    match allowed.next() {
        Some(service) => {
            Ok(Destination { service, alias: Some(Alias { name: name.into(), others: allowed.collect() }) })
        }
        None if client.caller().is_some_and(|caller| caller.spec.may_use(name)) => {
            Err(ApiError::new(503, "model_unavailable", "None of this alias's services exists."))
        }
        None => Err(refusal(shared, client, alias.services().any(|service| shared.catalog.get(service).is_some()))),
    }
}

/// The names of the services, adapters and aliases that the client is known to be entitled to.
pub fn names(shared: &Shared, client: &Client) -> Vec<String> {
    let services = shared.catalog.all().into_iter().flat_map(|service| {
        let name = service.name.to_string();
        service.adapter_names().into_iter().map(move |adapter| format!("{}/{adapter}", service.name)).chain([name])
    });
    let mut names: Vec<_> = shared.catalog.aliases.names().into_iter().chain(services).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| is_listed(shared, client, name));
    names
}

/// Whether `model` stands for one of those.
pub fn is_listed(shared: &Shared, client: &Client, model: &str) -> bool {
    match by_model(shared, client, Some(model), || None) {
        Ok(Destination { service, alias: None }) => client.is_entitled(&service, &service.name),
        Ok(Destination { service, alias: Some(Alias { name, others }) }) => {
            others.iter().chain([&service]).any(|service| client.is_entitled(service, &name))
        }
        Err(_) => false,
    }
}

/// Once there are Callers, it is the same whether or not the model `exists`.
fn refusal(shared: &Shared, client: &Client, exists: bool) -> ApiError {
    let is_stranger = client.caller().is_none() && (exists || !shared.callers.is_empty());
    if is_stranger { ApiError::invalid_key() } else { unknown_service() }
}
