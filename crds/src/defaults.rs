//! Defaults that serde takes by name.

use crate::units::Duration;

pub fn one() -> u32 {
    1
}

pub fn yes() -> bool {
    true
}

pub fn five_minutes() -> Duration {
    Duration::minutes(5)
}
