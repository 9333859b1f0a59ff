//! The `minReplicas` that a service's schedules ask for at one moment.

use croner::parser::{CronParser, FixedTimeRule};
use jiff_zoned::Timestamp;
use jiff_zoned::tz::TimeZone;
use weir_crds::Schedule;

/// A schedule begins on the minute, and ends within this many seconds of its time.
const RECHECK_SECONDS: i64 = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scheduled {
    /// Zero while none is in force.
    pub min_replicas: u32,
    /// What is wrong with the first one that cannot be followed.
    pub problem: Option<String>,
}

/// Remembers the last answer, since a search of the calendar is slow beside the rest of a decision.
#[derive(Debug, Default)]
pub struct Calendar {
    asked: Option<(Option<i64>, i64)>,
    answer: Scheduled,
}

impl Calendar {
    /// `second` counts from 1970, and `generation` is that of the spec.
    pub fn at(&mut self, schedules: &[Schedule], generation: Option<i64>, second: i64) -> &Scheduled {
        let asked = Some((generation, second / RECHECK_SECONDS));
        if std::mem::replace(&mut self.asked, asked) != asked {
            self.answer = scheduled(schedules, second);
        }
        &self.answer
    }
}

fn scheduled(schedules: &[Schedule], second: i64) -> Scheduled {
    let mut answer = Scheduled::default();
    for (index, schedule) in schedules.iter().enumerate() {
        match is_in_force(schedule, second) {
            Ok(true) => answer.min_replicas = answer.min_replicas.max(schedule.min_replicas),
            Ok(false) => {}
            Err(problem) => {
                _ = answer.problem.get_or_insert(format!("scaling.schedules[{index}] is ignored: {problem}."))
            }
        }
    }
    answer
}

fn is_in_force(schedule: &Schedule, second: i64) -> Result<bool, String> {
    let zone =
        TimeZone::get(&schedule.time_zone).map_err(|_| format!("no time zone is named {}", schedule.time_zone))?;
    // As in Unix cron: a time that the clock skips comes just after the gap, and one that it repeats comes once.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
    let cron = parser.parse(&schedule.cron).map_err(|error| format!("its cron cannot be read ({error})"))?;
    let earliest = Timestamp::from_second(second - schedule.duration.get().as_secs().cast_signed());
    let earliest = earliest.map_err(|error| error.to_string())?.to_zoned_datetime(zone);
    let begins = cron.find_next_occurrence(&earliest, false).map_err(|_| "its cron names no date that exists")?;
    Ok(begins.timestamp().as_second() <= second)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(schedules: &str, time: &str) -> Scheduled {
        let schedules: Vec<Schedule> = serde_yaml::from_str(schedules).unwrap();
        scheduled(&schedules, time.parse::<Timestamp>().unwrap().as_second())
    }

    #[test]
    fn a_schedule_follows_its_zone_through_both_changes_of_the_clock() {
        let paris = |cron: &str, duration: &str| {
            format!("[{{cron: '{cron}', duration: {duration}, timeZone: Europe/Paris, minReplicas: 4}}]")
        };
        let (office, night) = (paris("30 7 * * 1-5", "10h"), paris("30 2 * * *", "20m"));
        for (schedules, time, expected) in [
            (&office, "2027-03-26T06:29:59Z", 0),
            (&office, "2027-03-26T06:30:00Z", 4),
            (&office, "2027-03-26T16:29:59Z", 4),
            (&office, "2027-03-26T16:30:00Z", 0),
            (&office, "2027-03-27T09:00:00Z", 0),
            // The Monday after the clocks have gone forward.
            (&office, "2027-03-29T05:29:59Z", 0),
            (&office, "2027-03-29T05:30:00Z", 4),
            // 2:30 does not exist on this day, so it begins at 3:00.
            (&night, "2027-03-28T00:59:59Z", 0),
            (&night, "2027-03-28T01:10:00Z", 4),
            (&night, "2027-03-28T01:20:00Z", 0),
            // It comes twice on this one.
            (&night, "2027-10-31T00:40:00Z", 4),
            (&night, "2027-10-31T01:40:00Z", 0),
        ] {
            assert_eq!(at(schedules, time), Scheduled { min_replicas: expected, problem: None }, "{time}");
        }
    }

    #[test]
    fn the_highest_counts_and_a_mistake_is_named_and_stops_no_other() {
        let sound =
            "{cron: '0 22 * * SUN', duration: 5h, minReplicas: 3}, {cron: '*/5 * * * *', duration: 5m, minReplicas: 2}";
        for (mistake, words) in [
            ("cron: '61 * * * *'", "cron cannot be read"),
            ("cron: '0 0 30 2 *'", "no date that exists"),
            ("cron: '* * * * *', timeZone: Europe/Atlantis", "no time zone is named Europe/Atlantis"),
        ] {
            let answer = at(&format!("[{sound}, {{{mistake}, duration: 1h, minReplicas: 9}}]"), "2027-03-22T02:00:00Z");
            let problem = answer.problem.unwrap();
            assert!(answer.min_replicas == 3 && problem.contains("[2]") && problem.contains(words), "{problem}");
        }
    }
}
