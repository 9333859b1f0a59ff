//! Which revision a service should run, given its spec and the record of what it runs.

use weir_crds::{EngineKind, InferenceServiceSpec};
use weir_protocol::failure::Failure;

use super::pins;
use super::rollout::{Fleet, Pacer};
use super::running::Running;
use crate::build::pod::template::pod_template;
use crate::build::settings;
use crate::model::adapter_set::AdapterSet;
use crate::model::digests::SpecDigests;
use crate::model::installation::PodOptions;
use crate::model::model_size::ModelSize;
use crate::model::observed::Observed;
use crate::model::record::{Phase, Record};
use crate::model::resource::Resource;
use crate::model::revision::Template;

/// An edit of the model that is undone must find the size that the serving pods were built with.
const MOST_MODEL_SIZES: usize = 4;

/// The revisions that a service should have next.
pub struct Rollout {
    /// What the Deployment should hold. `None` if there is nothing that could run.
    pub record: Option<Record>,
    /// Why the spec's pods cannot be built.
    pub refusal: Option<Failure>,
}

impl Rollout {
    /// Takes the step that the pods call for, and then follows the spec.
    pub fn decide(
        pacer: &mut Pacer,
        wish: &Wish,
        observed: &Observed<'_>,
        spec: &InferenceServiceSpec,
        running: &Running<'_>,
        fleet: &Fleet<'_>,
    ) -> Self {
        let mut record = running.record().cloned();
        if let (Some(stored), Some(revision)) = (running.record(), &running.revision)
            && let Some(step) = pacer.step(stored, fleet, observed.now)
        {
            record = Some(step.take(stored, revision.name()));
        }
        if let Some(record) = &mut record {
            wish.migrate(record, observed);
            wish.learn_size(record, spec, running);
        }
        let restarted_at = running.deployment.and_then(|deployment| deployment.restarted_at.as_ref());
        let lacked_disk = observed.objects.ending.as_ref().is_some_and(|ending| ending.was_for_disk(observed.time));
        let mut rollout = match wish.next_record(record.as_ref(), restarted_at, lacked_disk) {
            Ok(next) => Self { record: Some(with_adapters(next, spec)), refusal: None },
            // The pods that run are still looked after.
            Err(refusal) => Self { record, refusal: Some(refusal) },
        };
        if let Some(record) = &mut rollout.record {
            pins::learn(record, observed.objects);
        }
        rollout
    }
}

fn with_adapters(mut record: Record, spec: &InferenceServiceSpec) -> Record {
    let of_proven =
        record.adapters.first().filter(|set| record.phase != Phase::Proven && set.base != spec.model.source);
    let takes_adapters = spec.adapters.is_some() || record.current.revision.takes_adapters;
    let of_spec =
        takes_adapters.then(|| AdapterSet { base: spec.model.source.clone(), listed: settings::adapters(spec) });
    record.adapters = of_proven.cloned().into_iter().chain(of_spec).collect();
    record
}

/// What one generation of the spec asks for.
#[derive(Clone, Debug)]
pub struct Wish {
    pub generation: Option<i64>,
    digests: SpecDigests,
    /// As this operator builds it, or why it cannot.
    template: Result<Template, Failure>,
    /// The bytes that the template requests for the model.
    pub disk: Option<u64>,
    /// Of the pods that were built before the model's size was known. They are as good, until a disk fills.
    hash_without_disk: Option<String>,
    /// Of the pods that were built while the spec had adapters. They are as good too.
    hash_with_lora: Option<String>,
}

impl Wish {
    pub fn of(resource: &Resource, spec: &InferenceServiceSpec, options: &PodOptions, disk: Option<u64>) -> Self {
        let build = |disk| pod_template(resource, spec, options, disk).map(|template| Template::of(&template));
        let hash_without_disk = disk.and_then(|_| Some(build(None).ok()?.revision.hash));
        let may_have_lora =
            spec.adapters.is_none() && matches!(spec.engine.kind, EngineKind::Vllm | EngineKind::Sglang);
        let with_lora = may_have_lora.then(|| InferenceServiceSpec { adapters: Some(Vec::new()), ..spec.clone() });
        let with_lora = with_lora.and_then(|spec| pod_template(resource, &spec, options, disk).ok());
        let hash_with_lora = with_lora.map(|template| Template::of(&template).revision.hash);
        let digests = SpecDigests::of(spec);
        Self {
            generation: resource.generation,
            digests,
            template: build(disk),
            disk,
            hash_without_disk,
            hash_with_lora,
        }
    }

    /// This operator would build other pods than those of `record`.
    pub fn differs_from(&self, record: &Record) -> bool {
        let current = &record.current;
        self.template.as_ref().is_ok_and(|template| template.revision.hash != current.revision.hash)
            && !self.lacks_only_disk(current)
            && self.hash_with_lora.as_ref() != Some(&current.revision.hash)
    }

    fn lacks_only_disk(&self, template: &Template) -> bool {
        self.hash_without_disk.as_ref() == Some(&template.revision.hash)
    }

    /// Keeps the size that a pod of the spec's model gives for its download.
    fn learn_size(&self, record: &mut Record, spec: &InferenceServiceSpec, running: &Running<'_>) {
        let runs_spec = running.record().is_some_and(|stored| stored.asked.pods == self.digests.pods);
        if self.disk.is_some() || !runs_spec || matches!(record.phase, Phase::RolledBack { .. }) {
            return;
        }
        let new = running.replicas.iter().filter(|replica| !replica.is_outdated);
        let bytes = new.filter_map(|replica| replica.stage.download()?.total_bytes).max();
        if let Some(size) = bytes.and_then(|bytes| ModelSize::new(spec, bytes))
            && !record.model_sizes.contains(&size)
        {
            record.model_sizes.insert(0, size);
            record.model_sizes.truncate(MOST_MODEL_SIZES);
        }
    }

    /// A record of the first format holds a spec that asks for the same pods as the latest one that it has seen, but may
    /// be spelled otherwise.
    fn migrate(&self, record: &mut Record, observed: &Observed<'_>) {
        if let Some(spec) = record.first_format_spec.take()
            && record.asked != self.digests
            && Self::of(observed.resource, &spec, &observed.installation.pods, self.disk).template == self.template
        {
            record.asked = self.digests.clone();
        }
    }

    /// The record that follows `stored`. `restarted_at` is the Deployment's latest restart. `lacked_disk` if a node
    /// has lately evicted a pod because its disk was full.
    ///
    /// Fails if new pods are needed and cannot be built.
    fn next_record(
        &self,
        stored: Option<&Record>,
        restarted_at: Option<&String>,
        lacked_disk: bool,
    ) -> Result<Record, Failure> {
        // The user may set it in `pod.annotations`.
        let own_restart = self.template.as_ref().ok().and_then(|template| template.revision.restarted_at.as_ref());
        let restarted_at = own_restart.or(restarted_at).cloned();
        let asked = self.digests.clone();
        let Some(stored) = stored else {
            let phase = Phase::Starting { fallback: None };
            return Ok(Record {
                asked,
                restarted_at,
                current: self.template.clone()?,
                phase,
                served_before: None,
                model_sizes: Vec::new(),
                pins: Vec::new(),
                adapters: Vec::new(),
                first_format_spec: None,
            });
        };

        let is_restarted = restarted_at != stored.restarted_at;
        let lacks_settings = !stored.current.revision.takes_settings && asked.settings != stored.asked.settings;
        let is_rolled_back = matches!(stored.phase, Phase::RolledBack { .. });
        let needs_disk = lacked_disk && self.lacks_only_disk(&stored.current) && !is_rolled_back;
        let has_lora = stored.phase == Phase::Proven && stored.current.revision.takes_adapters;
        let changes_lora = asked.takes_adapters != stored.asked.takes_adapters && !has_lora;
        let needs_new_pods =
            is_restarted || lacks_settings || changes_lora || needs_disk || asked.pods != stored.asked.pods;
        let kept = Record { asked, restarted_at, ..stored.clone() };
        if !needs_new_pods {
            return Ok(kept);
        }
        let template = self.template.clone()?;
        let is_wished_for = |known: &Template| {
            let is_same = known.revision.hash == template.revision.hash || (self.lacks_only_disk(known) && !needs_disk);
            is_same && !is_restarted
        };
        Ok(match stored.last_proven() {
            // An edit that is undone leaves the pods that serve as they are.
            Some(proven) if is_wished_for(proven) => Record { current: proven.clone(), phase: Phase::Proven, ..kept },
            _ if is_wished_for(&stored.current) => kept,
            Some(proven) if proven.revision.hash != template.revision.hash => {
                let generation = self.generation.unwrap_or(0);
                Record {
                    current: template,
                    phase: Phase::OnTrial { fallback: proven.clone(), generation, since: None },
                    ..kept
                }
            }
            proven => Record { current: template, phase: Phase::Starting { fallback: proven.cloned() }, ..kept },
        })
    }
}
