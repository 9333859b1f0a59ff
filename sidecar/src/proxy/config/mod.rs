//! What the proxy is told: its flags, the settings that may change while it runs, and API keys.

pub mod args;
pub mod gateways;
pub mod keys;
pub mod live;
pub mod settings_file;
