//! Runs several services on one pool of GPUs. A replica takes one.

use weir_scaler::share::{self, Claim};

use crate::contender::Contender;
use crate::outcome::Outcome;
use crate::service::{Service, Span};
use crate::setting::Setting;
use crate::trace::{Arrival, span_seconds};

/// Who gets a GPU when there are too few.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// As in a `GpuPool` whose members are all alike.
    Weir,
    /// As in Kubernetes: a service keeps what it has, and a free GPU goes to the one that has waited longest.
    FirstCome,
}

/// How the services of a pool did.
#[derive(Clone, Debug)]
pub struct PoolOutcome {
    /// In the order of the traces.
    pub services: Vec<Outcome>,
    /// The most GPUs that were held at once, while the run was scored.
    pub peak_gpus: u32,
}

impl PoolOutcome {
    /// The share of all scored requests that were on time.
    pub fn attainment(&self) -> f64 {
        self.share_of_all(|service| service.attainment)
    }

    pub fn token_attainment(&self) -> f64 {
        self.share_of_all(Outcome::token_attainment)
    }

    fn share_of_all(&self, share: fn(&Outcome) -> f64) -> f64 {
        let missed: f64 = self.services.iter().map(|it| (1.0 - share(it)) * it.scored() as f64).sum();
        1.0 - missed / self.services.iter().map(Outcome::scored).sum::<usize>().max(1) as f64
    }

    pub fn flex_requests(&self) -> u64 {
        self.services.iter().map(|service| service.flex_requests).sum()
    }

    pub fn mean_replicas(&self) -> f64 {
        self.services.iter().map(|service| service.mean_replicas).sum()
    }

    /// The work that was done, over the replicas' time.
    pub fn busy(&self) -> f64 {
        self.services.iter().map(|it| it.busy() * it.mean_replicas).sum::<f64>() / self.mean_replicas().max(1e-9)
    }
}

/// Each service is scaled by Weir's policy, with the same setting. All traces count from the same start.
pub fn run_pool(traces: &[&[Arrival]], setting: &Setting, gpus: u32, sharing: Sharing) -> PoolOutcome {
    let mut all = traces.concat();
    all.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    let span = Span { from: setting.unscored_seconds(&all), to: span_seconds(&all) };
    drop(all);
    let mut services: Vec<_> =
        traces.iter().map(|trace| Service::new(trace, setting, Contender::Weir { headroom: None }, span)).collect();
    // The largest give way, until the first replicas fit.
    while services.iter().map(|service| u64::from(service.allowed)).sum::<u64>() > gpus.into()
        && let Some(largest) = services.iter_mut().max_by_key(|service| service.allowed)
    {
        largest.allowed -= 1;
    }
    services.iter_mut().for_each(Service::start);

    let mut line = Line::default();
    let mut peak_gpus = 0;
    let mut second = 0.0;
    while !services.iter().all(Service::is_over) {
        second += 1.0;
        services.iter_mut().for_each(Service::run_second);
        let decisions: Vec<_> = services.iter_mut().map(Service::decide).collect();
        let claims: Vec<_> = (0..services.len()).map(|index| services[index].claim(index, &decisions[index])).collect();
        if (span.from..=span.to).contains(&second) {
            peak_gpus = peak_gpus.max(claims.iter().map(Claim::held_gpus).sum());
        }
        let allowed = match sharing {
            Sharing::Weir => share::allot(gpus, &[], &claims).iter().map(|allotment| allotment.may_run).collect(),
            Sharing::FirstCome => line.serve(gpus, &claims),
        };
        for ((service, allowed), decision) in services.iter_mut().zip(allowed).zip(&decisions) {
            service.allowed = allowed;
            service.set_count(decision);
        }
    }
    PoolOutcome { services: services.into_iter().map(Service::finish).collect(), peak_gpus }
}

/// The pods that wait for a GPU, oldest first, each by its service.
#[derive(Default)]
struct Line(Vec<usize>);

impl Line {
    fn serve(&mut self, gpus: u32, claims: &[Claim]) -> Vec<u32> {
        let mut missing: Vec<_> = claims.iter().map(|claim| claim.wanted.saturating_sub(claim.replicas)).collect();
        self.0.retain(|&service| {
            let is_still_wanted = missing[service] > 0;
            missing[service] -= u32::from(is_still_wanted);
            is_still_wanted
        });
        for (service, &count) in missing.iter().enumerate() {
            self.0.extend(std::iter::repeat_n(service, count as usize));
        }
        let free = claims.iter().fold(gpus, |free, claim| free.saturating_sub(claim.held_gpus()));
        let mut counts: Vec<_> = claims.iter().map(|claim| claim.replicas.min(claim.wanted)).collect();
        for service in self.0.drain(..self.0.len().min(free as usize)) {
            counts[service] += 1;
        }
        counts
    }
}
