//! Tests that need the machine's cores. They run one by one.

mod callers;
mod demo;
