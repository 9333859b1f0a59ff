//! A service's pods, and which of them may have requests.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::listing::{Endpoint, Settings};
use super::pod::{Facts, Pod, Traits};
use super::probe::{ProbeTask, Questions};

/// A service's listed pods. One is **usable** once its slots are known and, if the service needs a key, it checks keys.
#[derive(Default)]
pub struct Pods {
    listed: BTreeMap<SocketAddr, ListedPod>,
    /// These two are from the service's settings.
    fixed_slots: Option<u32>,
    needs_key: bool,
}

struct ListedPod {
    pod: Arc<Pod>,
    uid: Option<String>,
    facts: Facts,
    _probe: Option<ProbeTask>,
}

/// What a new listing does to the pods that were in the last one too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Known {
    Keep,
    /// All but their traits is forgotten.
    ProbeAgain,
}

impl Pods {
    pub fn relist(
        &mut self,
        settings: &Settings,
        endpoints: Vec<Endpoint>,
        known: Known,
        mut start_probe: impl FnMut(Arc<Pod>, Questions) -> Option<ProbeTask>,
    ) {
        self.fixed_slots = settings.slots;
        self.needs_key = settings.needs_key();
        let uids: BTreeMap<_, _> = endpoints.into_iter().map(|endpoint| (endpoint.address, endpoint.uid)).collect();
        self.listed.retain(|address, listed| uids.get(address) == Some(&listed.uid));
        for (address, uid) in uids {
            let before = self.listed.get(&address);
            if before.is_some() && known == Known::Keep {
                continue;
            }
            let traits = before.and_then(|listed| listed.facts.traits);
            // Always a new `Pod`, so that an answer that is still on its way for the old one is ignored.
            let Ok(pod) = Pod::new(address).map(Arc::new) else {
                self.listed.remove(&address);
                continue;
            };
            let questions = Questions { traits: self.fixed_slots.is_none() && traits.is_none(), keys: self.needs_key };
            let has_questions = questions.traits || questions.keys;
            let probe = if has_questions { start_probe(pod.clone(), questions) } else { None };
            let facts = Facts { is_probed: !has_questions, traits, checks_keys: false };
            self.listed.insert(address, ListedPod { pod, uid, facts, _probe: probe });
        }
    }

    /// Returns whether that changed anything. It does not for a pod that is no longer listed.
    pub fn record(&mut self, pod: &Arc<Pod>, change: impl FnOnce(&mut Facts)) -> bool {
        let Some(listed) = self.listed.get_mut(&pod.address) else { return false };
        let before = listed.facts;
        if Arc::ptr_eq(&listed.pod, pod) {
            change(&mut listed.facts);
        }
        listed.facts != before
    }

    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub fn are_all_probed(&self) -> bool {
        self.listed.values().all(|listed| listed.facts.is_probed)
    }

    pub fn usable(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.listed.values().filter(|listed| self.usable_slots(listed).is_some()).map(|listed| &listed.pod)
    }

    pub fn usable_at(&self, address: SocketAddr) -> Option<&Arc<Pod>> {
        let listed = self.listed.get(&address)?;
        self.usable_slots(listed).map(|_| &listed.pod)
    }

    pub fn traits_at(&self, address: SocketAddr) -> Traits {
        self.listed.get(&address).and_then(|listed| listed.facts.traits).unwrap_or_default()
    }

    /// The slots of each usable pod.
    pub fn slots(&self) -> BTreeMap<SocketAddr, u32> {
        self.listed.iter().filter_map(|(&address, listed)| Some((address, self.usable_slots(listed)?))).collect()
    }

    fn usable_slots(&self, listed: &ListedPod) -> Option<u32> {
        if self.needs_key && !listed.facts.checks_keys {
            return None;
        }
        self.fixed_slots.or(listed.facts.traits.map(|traits| traits.slots))
    }
}

#[cfg(test)]
mod tests {
    use super::super::listing::Access;
    use super::*;

    const KEYED: Access = Access::Keyed { secret: None };

    /// Lists one pod, checks what it is asked, and returns it.
    fn list(pods: &mut Pods, settings: &Settings, uid: &str, known: Known, expected: Option<Questions>) -> Arc<Pod> {
        let endpoint = Endpoint { address: ([127, 0, 0, 1], 1).into(), uid: Some(uid.into()) };
        let mut asked = None;
        pods.relist(settings, vec![endpoint.clone()], known, |_, questions| {
            asked = Some(questions);
            None
        });
        assert_eq!(asked, expected);
        pods.listed[&endpoint.address].pod.clone()
    }

    fn settings(access: Access, slots: Option<u32>) -> Settings {
        Settings::new(&Default::default(), &Default::default(), access, slots)
    }

    fn with_slots(slots: u32) -> Option<Traits> {
        Some(Traits { slots, ..Traits::default() })
    }

    fn slots(pods: &Pods) -> Vec<u32> {
        pods.slots().into_values().collect()
    }

    #[test]
    fn a_pod_is_asked_for_its_slots_once_and_a_new_pod_at_its_address_is_asked_again() {
        let open = settings(Access::Open, None);
        let for_slots = Some(Questions { traits: true, keys: false });
        let mut pods = Pods::default();
        let old = list(&mut pods, &open, "old", Known::Keep, for_slots);
        assert!(slots(&pods).is_empty() && !pods.are_all_probed());
        pods.record(&old, |facts| facts.traits = with_slots(8));
        list(&mut pods, &open, "old", Known::Keep, None);
        assert_eq!(slots(&pods), [8]);

        let new = list(&mut pods, &open, "new", Known::Keep, for_slots);
        assert!(!pods.record(&old, |facts| facts.traits = with_slots(8)));
        assert!(slots(&pods).is_empty());
        pods.record(&new, |facts| facts.traits = with_slots(1));
        assert_eq!(slots(&pods), [1]);
    }

    #[test]
    fn fixed_slots_need_no_probe() {
        let mut pods = Pods::default();
        list(&mut pods, &settings(Access::Open, Some(4)), "a", Known::Keep, None);
        assert!(pods.are_all_probed());
        assert_eq!(slots(&pods), [4]);
    }

    #[test]
    fn only_an_answer_from_after_the_keys_changed_makes_a_pod_usable() {
        let keyed = settings(KEYED, None);
        let mut pods = Pods::default();
        let before = list(&mut pods, &keyed, "a", Known::Keep, Some(Questions { traits: true, keys: true }));
        pods.record(&before, |facts| facts.traits = with_slots(8));
        assert!(pods.usable_at(before.address).is_none());
        pods.record(&before, |facts| facts.checks_keys = true);
        assert_eq!(slots(&pods), [8]);

        let after = list(&mut pods, &keyed, "a", Known::ProbeAgain, Some(Questions { traits: false, keys: true }));
        pods.record(&before, |facts| facts.checks_keys = true);
        assert_eq!(pods.usable().count(), 0);
        pods.record(&after, |facts| facts.checks_keys = true);
        assert_eq!(slots(&pods), [8]);
    }
}
