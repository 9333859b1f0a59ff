//! Gives every pod of a revision the version of the source that its first pod found.

use weir_protocol::download::UNPINNED;

use crate::model::observed::Objects;
use crate::model::pin::{Pin, Pinning};
use crate::model::plan::{GroupStep, GroupWrite, PodPatch};
use crate::model::pod::Pod;
use crate::model::record::Record;

/// The rest follow with the next plans.
const MAX_WRITES: usize = 32;

/// Adds what a pod of the current revision has found, and forgets the pins of templates that the record has lost.
pub fn learn(record: &mut Record, objects: &Objects) {
    let (hash, restarted_at) = (record.current.revision.hash.clone(), record.restarted_at.clone());
    let fallback = record.fallback().map(|template| template.revision.hash.clone());
    record.pins.retain(|pin| pin.hash == hash || Some(&pin.hash) == fallback.as_ref());
    let is_current = |pod: &&Pod| pod.revision.hash == hash && pod.revision.restarted_at == restarted_at;
    let found = staying(objects).filter(is_current).find_map(|pod| match &pod.pinning {
        Some(Pinning::Found(version)) if pin_of(pod, record).is_none() => Some(version.clone()),
        _ => None,
    });
    if let Some(version) = found {
        record.pins.retain(|pin| pin.hash != hash);
        record.pins.push(Pin { hash, restarted_at, version });
    }
}

pub fn patches(record: &Record, objects: &Objects) -> impl Iterator<Item = PodPatch> {
    let untold = staying(objects).filter(|pod| pod.pinning == Some(Pinning::Untold));
    untold.take(MAX_WRITES).map(|pod| {
        let pin = Some(pin_of(pod, record).unwrap_or(UNPINNED).into());
        PodPatch { pod: pod.name.clone(), pin, ..PodPatch::default() }
    })
}

/// A pod that began its download before there was a pin may have found another version.
pub fn discards(record: &Record, objects: &Objects) -> impl Iterator<Item = GroupWrite> {
    let has_other_bytes = |pod: &&Pod| match (&pod.pinning, pin_of(pod, record)) {
        (Some(Pinning::Found(found)), Some(pin)) => found != pin,
        _ => false,
    };
    let discard = |pod: &Pod| GroupWrite { pod: pod.name.clone(), uid: pod.uid.clone(), step: GroupStep::Discard };
    staying(objects).filter(has_other_bytes).take(1).map(discard)
}

fn staying(objects: &Objects) -> impl Iterator<Item = &Pod> {
    objects.pods.values().map(|pod| &**pod).filter(|pod| !pod.is_deleted)
}

fn pin_of<'a>(pod: &Pod, record: &'a Record) -> Option<&'a str> {
    record.pins.iter().find(|pin| pin.is_of(&pod.revision)).map(|pin| pin.version.as_str())
}
