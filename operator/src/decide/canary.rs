//! How many pods each side of a canary needs for its share of the requests.

use weir_crds::{Canary, InferenceServiceSpec};

use super::moves;
use super::running::Running;
use crate::model::replica::{Replica, how_many};
use crate::model::size::{Sides, Size};

/// The canary that is under way, if one is.
pub fn of<'a>(spec: &'a InferenceServiceSpec, running: &Running<'_>) -> Option<&'a Canary> {
    spec.canary().filter(|_| running.record().is_some_and(|record| record.is_on_trial()))
}

/// `count` is in replicas of the old revision, and one of those does the work of `slowdown` new ones.
pub fn size(canary: &Canary, count: u32, slowdown: f64, running: &Running<'_>) -> Size {
    let (old_pods, new_pods): (Vec<_>, Vec<_>) = running.replicas.iter().cloned().partition(|it| it.is_outdated);
    let served_before = running.record().and_then(|record| record.served_before);
    let Sides { old, new } =
        sides(canary.percent, count, slowdown, how_many(&new_pods, Replica::is_ready), served_before);
    let (for_old, for_new) = (moves::successors(&old_pods, old), moves::successors(&new_pods, new));
    let sides = (count > 0).then_some(Sides { old: old + for_old, new: new + for_new });
    Size { count, successors: for_old + for_new, sides }
}

/// An old pod goes only for a new one that is `ready`, or to make room for one.
fn sides(percent: u32, count: u32, slowdown: f64, ready: u32, served_before: Option<u32>) -> Sides {
    let new = ((f64::from(count * percent) * slowdown / 100.0).ceil() as u32).min(count);
    let old = match served_before {
        None => (count * 100_u32.saturating_sub(percent)).div_ceil(100).max(count.saturating_sub(ready)),
        Some(served) => {
            // Once the canary has its share of the room that there was, a higher count is for both sides.
            let room = if ready * 100 >= served * percent { count } else { served.min(count) };
            room.saturating_sub(new.min(ready + 1)).max(1)
        }
    };
    // Kubernetes would start these anyway.
    Sides { old, new: new.max(count.saturating_sub(old)) }
}

/// Whether a side has pods that only a write to its ReplicaSet can bring or take away.
pub fn is_lopsided(sides: Sides, replicas: &[Replica<'_>]) -> bool {
    let pods = |is_outdated| how_many(replicas, |replica| replica.is_outdated == is_outdated && !replica.is_draining());
    pods(true) < sides.old || pods(false) > sides.new
}

/// A canary that has only some of its pods gets only that part of its share.
pub fn percent_now(canary: &Canary, running: &Running<'_>) -> u32 {
    let ready = how_many(&running.replicas, |replica| !replica.is_outdated && replica.is_serving());
    let wanted = running.size.sides.map_or(1, |sides| sides.new).max(1);
    (canary.percent * ready.clamp(1, wanted)).div_ceil(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_is_rounded_up_and_the_old_one_shrinks_only_for_a_ready_pod_or_to_make_room() {
        for (percent, count, slowdown, ready, served_before, expected) in [
            (20, 10, 1.0, 2, None, "8/2"),
            (20, 10, 1.0, 0, None, "10/2"),
            (20, 10, 1.0, 1, None, "9/2"),
            (20, 10, 2.0, 4, None, "8/4"),
            (10, 1, 4.0, 1, None, "1/1"),
            (10, 4, 1.0, 1, None, "4/1"),
            (10, 4, 1.0, 0, Some(4), "3/1"),
            (10, 10, 1.0, 1, Some(4), "9/1"),
            (50, 4, 1.0, 1, Some(4), "2/2"),
            (99, 2, 1.0, 2, Some(2), "1/2"),
        ] {
            assert_eq!(
                sides(percent, count, slowdown, ready, served_before).annotation(),
                expected,
                "{percent}% of {count}"
            );
        }
    }
}
