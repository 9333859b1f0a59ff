//! Drives [`decide`](super::service::decide) through a model of the cluster, a second at a time.

mod any_order;
mod canaries;
mod counts;
mod disk;
mod groups;
mod nodes;
mod pods;
mod pools;
mod rollouts;
mod settings;
mod sources;
mod status;
mod trials;
mod world;
