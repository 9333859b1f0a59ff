//! The serving certificate, kept in a Secret that the replicas share.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use rcgen::{CertificateParams, DnType, KeyPair, date_time_ymd};
use serde_json::json;
use x509_parser::pem::parse_x509_pem;

use crate::model::names::OPERATOR;

/// The chart makes it empty, so that the operator needs no right to create Secrets.
const MANAGED_SECRET: &str = "weir-operator-tls";
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const RENEW_WITH_LEFT: SignedDuration = SignedDuration::from_hours(120 * 24);
/// For clocks that differ.
const BACKDATING: SignedDuration = SignedDuration::from_hours(24);

/// In PEM.
#[derive(Debug, PartialEq)]
pub struct Certificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
    /// What the aggregator is to trust.
    pub bundle: Vec<u8>,
}

/// Renews it if it is due, unless it is from the user's own Secret.
pub async fn current(client: &Client, own_secret: Option<&str>) -> anyhow::Result<Certificate> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let options = PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() };
    let name = own_secret.unwrap_or(MANAGED_SECRET);
    let secret = secrets.get(name).await?;
    let mut certificate = Certificate::read(&secret.data.clone().unwrap_or_default());

    let host = format!("{}.{}.svc", OPERATOR, client.default_namespace());
    if own_secret.is_none() && certificate.as_ref().is_none_or(|certificate| certificate.is_due(Timestamp::now())) {
        let new = Certificate::issue(&host, certificate.as_ref(), Timestamp::now())?;
        let data = [("tls.crt", &new.chain), ("tls.key", &new.key), ("ca.crt", &new.bundle)];
        let data = BTreeMap::from(data.map(|(key, value)| (key, ByteString(value.clone()))));
        let patch = json!({"metadata": {"resourceVersion": secret.resource_version()}, "data": data});
        secrets.patch(name, &options, &Patch::Merge(patch)).await.context("cannot store a new certificate")?;
        tracing::info!("made a new serving certificate");
        certificate = Some(new);
    }
    certificate.with_context(|| format!("the Secret {name} lacks tls.crt or tls.key"))
}

impl Certificate {
    fn read(data: &BTreeMap<String, ByteString>) -> Option<Self> {
        let part = |key: &str| data.get(key).map(|value| value.0.clone()).filter(|value| !value.is_empty());
        Some(Self {
            chain: part("tls.crt")?,
            key: part("tls.key")?,
            bundle: part("ca.crt").or_else(|| part("tls.crt"))?,
        })
    }

    fn expiry(&self) -> Option<Timestamp> {
        let (_, pem) = parse_x509_pem(&self.chain).ok()?;
        Timestamp::from_second(pem.parse_x509().ok()?.validity().not_after.timestamp()).ok()
    }

    fn is_due(&self, now: Timestamp) -> bool {
        let usable = super::tls::signing_key(&self.chain, &self.key).is_ok();
        !usable || self.expiry().is_none_or(|expiry| expiry.duration_since(now) < RENEW_WITH_LEFT)
    }

    /// The bundle keeps the previous certificate, which other replicas serve until they next read the Secret.
    fn issue(host: &str, previous: Option<&Self>, now: Timestamp) -> anyhow::Result<Self> {
        let date = |time: Timestamp| date_time_ymd(1970, 1, 1) + time.as_duration().unsigned_abs();
        let mut parameters = CertificateParams::new([host.to_owned()])?;
        // Verifiers find a trusted certificate by its subject, so the two in a bundle need different ones.
        parameters.distinguished_name.push(DnType::CommonName, format!("{}@{}", OPERATOR, now.as_second()));
        (parameters.not_before, parameters.not_after) = (date(now - BACKDATING), date(now + LIFETIME));
        let key = KeyPair::generate()?;
        let chain = parameters.self_signed(&key)?.pem().into_bytes();
        let kept = previous.filter(|previous| previous.expiry().is_some()).map_or(&[][..], |previous| &previous.chain);
        Ok(Self { bundle: [&chain, kept].concat(), key: key.serialize_pem().into(), chain })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_with_a_third_left_and_its_successor_vouches_for_it() {
        let day = |days: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours((20_000 + days) * 24);
        let first = Certificate::issue("a.b.svc", None, day(0)).unwrap();
        assert_eq!([0, 244, 246, 999].map(|days| first.is_due(day(days))), [false, false, true, true]);
        let second = Certificate::issue("a.b.svc", Some(&first), day(246)).unwrap();
        let third = Certificate::issue("a.b.svc", Some(&second), day(492)).unwrap();
        assert_eq!(third.bundle, [third.chain.as_slice(), &second.chain].concat());

        assert!(Certificate { key: second.key, ..first }.is_due(day(0)), "the key is another's");
        let broken = Certificate { chain: b"text".into(), ..third };
        let mended = Certificate::issue("a.b.svc", Some(&broken), day(0)).unwrap();
        assert!(broken.is_due(day(0)) && mended.bundle == mended.chain);
    }
}
