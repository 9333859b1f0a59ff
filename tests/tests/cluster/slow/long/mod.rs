//! Tests that wait for minutes. They start first, and those of `shared` run beside them.

mod rest;
