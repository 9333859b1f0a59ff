//! The status of each Caller.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use weir_crds::{ApiKey, Caller, CallerStatus, ModelAlias, MonthlyUse, Seniority};
use weir_protocol::text::one_line;

use crate::model::books::Totals;
use crate::model::platform::Watched;

/// Remembers which callers' tokens were last written before all of their requests had been counted.
#[derive(Default)]
pub struct CallerStatuses {
    changed_at: HashMap<String, Timestamp>,
}

/// The reason and the message of a Caller, an alias or a pool that has no effect.
pub fn unusable<T, S>(watched: &Watched<T, S>, own_namespace: &str) -> Option<(&'static str, String)> {
    match &watched.resource {
        _ if watched.namespace != own_namespace => {
            Some(("WrongNamespace", format!("It has no effect here. Create it in the namespace {own_namespace}.")))
        }
        Err(error) => {
            Some(("Invalid", format!("It has no effect, since it cannot be read: {}.", one_line(error, 200))))
        }
        Ok(_) => None,
    }
}

/// A tenant's pod can name any Caller. So only the services that a Caller lists, itself or through an alias, can use up its month.
fn tokens_by_caller<'a>(
    totals: &Totals,
    callers: &HashMap<&'a str, &Caller>,
    aliases: &[&ModelAlias],
) -> HashMap<&'a str, u64> {
    let mut alias_names = HashMap::<&str, Vec<String>>::new();
    for alias in aliases {
        for service in alias.spec.targets.iter().map(|target| &target.service).chain(&alias.spec.fallback) {
            alias_names.entry(service).or_default().push(alias.model_name());
        }
    }
    let mut tokens = HashMap::<&str, u64>::new();
    for record in &totals.records {
        let names = alias_names.get(&*record.service).into_iter().flatten().chain([&record.service]);
        for line in &record.lines {
            if let Some((name, caller)) = callers.get_key_value(&*line.caller)
                && names.clone().any(|name| caller.spec.may_use(name))
            {
                let sum = tokens.entry(name).or_default();
                *sum =
                    sum.saturating_add(line.prompt_tokens).saturating_add(line.generated_tokens).min(i64::MAX as u64);
            }
        }
    }
    tokens
}

impl CallerStatuses {
    /// One for each of `callers`. Without `totals`, each keeps the usage that it shows.
    pub fn decide(
        &mut self,
        callers: &[&Watched<Caller, CallerStatus>],
        aliases: &[&ModelAlias],
        own_namespace: &str,
        totals: Option<&Totals>,
        time: Timestamp,
    ) -> Vec<CallerStatus> {
        let mut owners = HashMap::<[u8; 32], Seniority>::new();
        for caller in callers.iter().filter_map(|watched| watched.usable(own_namespace)) {
            let seniority = Seniority::of(&caller.metadata);
            for digest in caller.spec.keys.iter().filter_map(ApiKey::digest) {
                let owner = owners.entry(digest).or_insert_with(|| seniority.clone());
                *owner = owner.clone().min(seniority.clone());
            }
        }
        let usable = callers.iter().filter_map(|watched| Some((&*watched.name, watched.usable(own_namespace)?)));
        let tokens = totals.map(|totals| tokens_by_caller(totals, &usable.collect(), aliases)).unwrap_or_default();
        self.changed_at.retain(|_, changed| time.duration_since(*changed).as_hours() < 24);
        let status = |watched: &&Watched<Caller, CallerStatus>| {
            let observed_generation = watched.generation;
            let Some(caller) = watched.usable(own_namespace) else {
                let (reason, message) = unusable(watched, own_namespace).unwrap_or_default();
                return CallerStatus { observed_generation, reason: reason.into(), message, ..CallerStatus::default() };
            };
            let shown = watched.status.as_ref().and_then(|status| status.usage.clone());
            let usage = match totals {
                Some(totals) => tokens
                    .get(&*watched.name)
                    .and_then(|&tokens| self.usage(&watched.name, tokens, shown, totals, time)),
                None => shown,
            };
            let rival = |key: &ApiKey| owners.get(&key.digest()?).filter(|owner| owner.name != watched.name);
            let keys = &caller.spec.keys;
            let valid_keys = keys.iter().filter(|key| !key.has_expired(time) && rival(key).is_none()).count() as u32;
            let conflict = keys.iter().find_map(|key| Some((&key.name, &rival(key)?.name)));
            let quota = caller.spec.limits.tokens_per_month.zip(usage.as_ref());
            let (reason, message) = if let Some((key, owner)) = conflict {
                (
                    "KeyConflict",
                    format!("Its key {key} counts as the older Caller {owner}, which lists the same digest."),
                )
            } else if valid_keys == 0 {
                let cause = if keys.is_empty() { "It has no key" } else { "Its keys have expired" };
                ("NoKey", format!("{cause}. Run: kubectl weir key create {} -n {own_namespace}", watched.name))
            } else if let Some((limit, _)) = quota.filter(|(limit, usage)| usage.tokens >= *limit) {
                ("QuotaUsed", format!("It has used its tokensPerMonth of {limit}."))
            } else if caller.spec.models.is_empty() {
                ("Ready", "It lists no models, so it may use only open services.".into())
            } else {
                ("Ready", "Its keys work.".into())
            };
            CallerStatus { observed_generation, reason: reason.into(), message, valid_keys, usage }
        };
        callers.iter().map(status).collect()
    }

    /// Gateways add what they have seen since `counted_until`. So it moves when the tokens do, and once more when it
    /// can pass the caller's last request. Otherwise it stays, and an idle caller causes no writes.
    fn usage(
        &mut self,
        name: &str,
        tokens: u64,
        shown: Option<MonthlyUse>,
        totals: &Totals,
        time: Timestamp,
    ) -> Option<MonthlyUse> {
        let shown = shown.filter(|shown| shown.month == totals.month);
        let shown_until = shown.as_ref().map_or(totals.month.start(), |shown| shown.counted_until.0);
        let counted_until = totals.counted_until.max(shown_until);
        if shown.as_ref().is_none_or(|shown| shown.tokens != tokens) {
            self.changed_at.insert(name.into(), time);
        } else if !self.changed_at.get(name).is_some_and(|&changed| shown_until <= changed && changed < counted_until) {
            return shown;
        }
        Some(MonthlyUse { month: totals.month, tokens, counted_until: Time(counted_until) })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::SignedDuration;
    use serde_json::{Value, json};
    use weir_crds::{UsageLine, UsageRecordSpec};
    use weir_protocol::month::Month;

    use super::*;

    fn at(seconds: i64) -> Timestamp {
        "2027-01-10T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
    }

    fn caller(namespace: &str, name: &str, created: i64, spec: Value) -> Watched<Caller, CallerStatus> {
        let metadata = json!({"namespace": namespace, "name": name, "creationTimestamp": at(created)});
        Watched::of_caller(&serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    fn key(digit: &str, expires: Value) -> Value {
        json!({"keys": [{"name": "main", "sha256": digit.repeat(64), "expires": expires}], "models": ["team/*"], "limits": {"tokensPerMonth": 9}})
    }

    /// The same tokens at a service that the caller lists, and at one that only claims them.
    fn totals(tokens: u64, counted_until: i64) -> Totals {
        let month = Month::of(at(0));
        let lines = vec![UsageLine { caller: "spender".into(), prompt_tokens: tokens, ..UsageLine::default() }];
        let record =
            |service: &str| UsageRecordSpec { lines: lines.clone(), ..UsageRecordSpec::new(month, service.into()) };
        Totals {
            month,
            records: vec![record("team/chat").into(), record("other/chat").into()],
            counted_until: at(counted_until),
        }
    }

    #[test]
    fn a_month_counts_only_the_services_that_a_caller_lists_or_reaches_through_an_alias() {
        let spec = json!({"targets": [{"service": "x/y"}], "fallback": ["other/chat"]});
        let alias = ModelAlias::new("big", serde_json::from_value(spec).unwrap());
        for (models, expected) in
            [(json!([]), None), (json!(["team/*"]), Some(5)), (json!(["team/*", "big"]), Some(10))]
        {
            let spender = caller("weir", "spender", 0, json!({"models": models}));
            let statuses = CallerStatuses::default().decide(&[&spender], &[&alias], "weir", Some(&totals(5, 0)), at(0));
            assert_eq!(statuses[0].usage.as_ref().map(|usage| usage.tokens), expected);
        }
    }

    #[test]
    fn each_mistake_is_named_and_harms_no_other_caller() {
        let cases = [
            (caller("weir", "copy", -1, key("A", Value::Null)), "KeyConflict", 0),
            (caller("weir", "first", -2, key("a", Value::Null)), "Ready", 1),
            (caller("tenant", "thief", -3, key("a", Value::Null)), "WrongNamespace", 0),
            (caller("weir", "broken", -3, key("a", json!("soon"))), "Invalid", 0),
            (caller("weir", "late", 0, key("b", json!(at(0)))), "NoKey", 0),
            (caller("weir", "empty", 0, json!({})), "NoKey", 0),
            (caller("weir", "spender", 0, key("c", json!(at(1)))), "QuotaUsed", 1),
        ];
        let callers = cases.each_ref().map(|(caller, ..)| caller);
        let statuses = CallerStatuses::default().decide(&callers, &[], "weir", Some(&totals(9, 0)), at(0));
        for (status, (_, reason, valid_keys)) in statuses.iter().zip(&cases) {
            assert_eq!((&*status.reason, status.valid_keys), (*reason, *valid_keys), "{}", status.message);
        }
    }

    #[test]
    fn usage_is_written_when_it_changes_and_once_more_when_its_last_request_is_counted() {
        let mut spender = caller("weir", "spender", 0, json!({"models": ["team/*"]}));
        let mut statuses = CallerStatuses::default();
        let mut written = Vec::new();
        for (time, tokens, counted_until) in [(20, 5, 10), (21, 5, 15), (35, 5, 25), (50, 5, 40), (65, 8, 55)] {
            let status =
                statuses.decide(&[&spender], &[], "weir", Some(&totals(tokens, counted_until)), at(time)).pop();
            if std::mem::replace(&mut spender.status, status.clone()) != status {
                written.push(status.unwrap().usage.unwrap().counted_until.0);
            }
        }
        assert_eq!(written, [10, 25, 55].map(at));
    }
}
