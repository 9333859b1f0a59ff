//! `kubectl weir rollout`.

mod history;
mod status;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use weir_crds::{PROMOTE_ANNOTATION, PodsSpec, restart_suffix};

use crate::cluster::{Connection, service_name};
use crate::output::{Format, plain};
use crate::service::Service;
use history::Specs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the revisions that run, side by side
    Status(Shown),
    /// List the rollouts that have ended, and how
    History(Shown),
    /// End a canary or a trial, so that the new pods replace the old
    Promote(Named),
    /// Write the model, engine and pod of the last good revision back into the spec
    Undo(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The service
    #[arg(value_parser = service_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Shown {
    #[command(flatten)]
    service: Named,
    /// [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(connection: &Connection, command: &Command) -> anyhow::Result<String> {
    let services = connection.open(false).await?;
    match command {
        Command::Status(Shown { service, output }) => {
            let service = services.get(&service.name).await?;
            let (revisions, trial) = (&service.status.revisions, &service.status.trial);
            output.map_or_else(
                || Ok(status::describe(&service)),
                |it| it.write(&json!({"revisions": revisions, "trial": trial})),
            )
        }
        Command::History(Shown { service, output }) => {
            let service = services.get(&service.name).await?;
            let rows = history::rows(&service, &Specs::of(&services.replica_sets(&service).await?));
            output.map_or_else(|| Ok(history::table(&rows)), |format| format.write(&rows))
        }
        Command::Promote(Named { name }) => services.edit(name, promote).await,
        Command::Undo(Named { name }) => {
            let specs = Specs::of(&services.replica_sets(&services.get(name).await?).await?);
            services.edit(name, |service| undo(service, &specs)).await
        }
    }
}

fn promote(service: &mut Service) -> anyhow::Result<String> {
    // Otherwise it would promote an edit that nobody has seen run.
    ensure!(service.is_observed(), "the operator has yet to see the latest edit of {}. Try again", service.key());
    let trial = service.status.trial.as_ref();
    let revision = plain(&trial.with_context(|| format!("{} has no revision on trial", service.key()))?.revision);
    mark_promoted(service, 0);
    Ok(format!("Revision {revision} of {} is promoted.\n", service.key()))
}

fn undo(service: &mut Service, specs: &Specs) -> anyhow::Result<String> {
    let (revision, spec) = history::last_good(service, specs)?;
    let mut message = format!(
        "{} goes back to revision {}, with {}.\nIf a tool such as Argo CD applies it, undo the edit there too.\n",
        service.key(),
        plain(&revision),
        history::summary(spec)
    );
    if service.spec.as_ref().is_some_and(|now| !now.adapters().is_empty() && now.model.source != spec.model.source) {
        message += "Its adapters stay as they are. If you changed them with the model, change them back.\n";
    }
    write_back(spec, &mut service.object.data["spec"]);
    // What has served before needs no canary.
    mark_promoted(service, 1);
    Ok(message)
}

fn write_back(earlier: &PodsSpec, spec: &mut Value) {
    if let (Value::Object(earlier), Value::Object(spec)) = (json!(earlier), spec) {
        spec.extend(earlier);
        spec.retain(|_, value| !value.is_null());
    }
}

/// `edits` is how many generations the same write adds.
fn mark_promoted(service: &mut Service, edits: i64) {
    let generation = service.object.metadata.generation.unwrap_or(0) + edits;
    let restart = service.status.revisions.first().map_or("", |revision| restart_suffix(&revision.name));
    service.object.annotations_mut().insert(PROMOTE_ANNOTATION.into(), format!("{generation}{restart}"));
}
