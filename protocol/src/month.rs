//! The period by which usage is kept and limited.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// A calendar month in UTC, written `2027-01`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Month {
    first_day: Date,
}

impl Month {
    pub fn of(time: Timestamp) -> Self {
        Self { first_day: Offset::UTC.to_datetime(time).date().first_of_month() }
    }

    #[must_use]
    pub fn plus(self, months: i16) -> Self {
        Self { first_day: self.first_day.saturating_add(jiff::Span::new().months(months)) }
    }

    pub fn start(self) -> Timestamp {
        Offset::UTC.to_timestamp(self.first_day.into()).unwrap_or(Timestamp::MAX)
    }

    /// The start of the next.
    pub fn end(self) -> Timestamp {
        self.plus(1).start()
    }
}

impl FromStr for Month {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let first_day = text.split_once('-').filter(|(year, _)| year.len() == 4);
        let first_day = first_day.and_then(|(year, month)| Date::new(year.parse().ok()?, month.parse().ok()?, 1).ok());
        first_day.map(|first_day| Self { first_day }).ok_or("write a month as YYYY-MM, such as 2027-01")
    }
}

impl TryFrom<String> for Month {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Month {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04}-{:02}", self.first_day.year(), self.first_day.month())
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_runs_from_midnight_to_midnight_in_utc() {
        let month = Month::of("2027-01-01T00:30:00+01:00".parse().unwrap());
        assert_eq!(month.to_string(), "2026-12");
        assert_eq!(month.end().to_string(), "2027-01-01T00:00:00Z");
        assert_eq!(Month::of(month.end()), "2027-1".parse().unwrap());
        assert_eq!(month.plus(-13).start().to_string(), "2025-11-01T00:00:00Z");
        for wrong in ["", "2027", "27-01", "2027-13", "2027-01-01", "January"] {
            assert!(wrong.parse::<Month>().is_err(), "{wrong}");
        }
    }
}
