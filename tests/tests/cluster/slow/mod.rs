//! The cluster tests that `make test-full` adds.

mod alone;
mod long;
mod nodes;
mod shared;
mod upgrade;
mod vllm;
