//! The two queues of a service. Flex requests have their own, so that they take no ordinary request's place or turn.

use super::fairness::Fairness;
use super::request::{Request, RequestId};
use super::waiting::Waiting;

#[derive(Default)]
pub struct Lane {
    pub waiting: Waiting,
    pub fairness: Fairness,
}

impl Lane {
    pub fn first(&self) -> Option<RequestId> {
        self.in_order().next()
    }

    pub fn in_order(&self) -> impl Iterator<Item = RequestId> {
        self.waiting.in_order(&self.fairness)
    }
}

#[derive(Default)]
pub struct Lanes {
    pub ordinary: Lane,
    pub flex: Lane,
}

impl Lanes {
    pub fn of(&mut self, request: &Request) -> &mut Lane {
        if request.is_flex { &mut self.flex } else { &mut self.ordinary }
    }
}
