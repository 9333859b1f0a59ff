//! Who is asking. The aggregator says so in headers, which mean something only beside its own client certificate.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use axum::http::HeaderMap;
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

pub struct FrontProxy {
    verifier: Arc<dyn ClientCertVerifier>,
    /// Empty allows any certificate from the CA.
    allowed_names: Vec<String>,
    name_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// From the data of the ConfigMap `kube-system/extension-apiserver-authentication`.
    pub fn new(settings: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        let authorities =
            settings.get("requestheader-client-ca-file").context("this cluster has no aggregation layer set up")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        let list = |name: &str| -> serde_json::Result<Vec<String>> {
            let text = settings.get(&format!("requestheader-{name}")).filter(|text| !text.is_empty());
            Ok(text.map(|text| serde_json::from_str::<Option<_>>(text)).transpose()?.flatten().unwrap_or_default())
        };
        Ok(Self {
            verifier: WebPkiClientVerifier::builder_with_provider(roots.into(), aws_lc_rs::default_provider().into())
                .build()?,
            allowed_names: list("allowed-names")?,
            name_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?.iter().map(|prefix| prefix.to_lowercase()).collect(),
        })
    }

    /// `chain` is what the client showed, and proved that it holds the key of, in the handshake.
    pub fn is_trusted(&self, chain: &[CertificateDer<'_>], now: UnixTime) -> bool {
        let Some((certificate, intermediates)) = chain.split_first() else { return false };
        let has_allowed_name = || {
            let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
            let common_name = parsed.subject().iter_common_name().last()?.as_str().ok()?;
            Some(self.allowed_names.iter().any(|name| name == common_name))
        };
        self.verifier.verify_client_cert(certificate, intermediates, now).is_ok()
            && (self.allowed_names.is_empty() || has_allowed_name() == Some(true))
    }

    pub fn user(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap, now: UnixTime) -> Option<User> {
        if !self.is_trusted(chain, now) {
            return None;
        }
        let text = |value: &axum::http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            names.iter().flat_map(|name| headers.get_all(name)).filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut extra = BTreeMap::<String, Vec<_>>::new();
        for (name, value) in headers {
            if let Some(key) = self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(prefix)) {
                extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(text(value));
            }
        }
        let (name, uid) =
            (values(&self.name_headers).into_iter().next()?, values(&self.uid_headers).into_iter().next());
        Some(User { name, uid, groups: values(&self.group_headers), extra })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn headers_count_only_beside_an_unexpired_certificate_with_an_allowed_name() {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let settings = [
            ("client-ca-file", authority.pem().as_str()),
            ("allowed-names", r#"["proxy"]"#),
            ("username-headers", r#"["X-Remote-User"]"#),
            ("group-headers", r#"["X-Remote-Group"]"#),
            ("extra-headers-prefix", r#"["X-Remote-Extra-"]"#),
        ]
        .map(|(key, value)| (format!("requestheader-{key}"), value.to_owned()));
        let front_proxy = FrontProxy::new(&settings.into()).unwrap();
        let headers = [("user", "ann"), ("group", "a"), ("group", "b"), ("extra-acme.com%2fscope", "read")]
            .map(|(name, value)| (format!("x-remote-{name}").parse().unwrap(), value.parse().unwrap()));
        let user = |name: &str, year: u64, headers: &HeaderMap| {
            let mut parameters = CertificateParams::default();
            parameters.distinguished_name.push(DnType::CommonName, name);
            parameters.not_after = date_time_ymd(2030, 1, 1);
            let certificate = parameters.signed_by(&KeyPair::generate().unwrap(), &authority).unwrap();
            let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * 31_557_600));
            front_proxy.user(&[certificate.der().clone()], headers, now)
        };
        let (headers, extra) = (HeaderMap::from_iter(headers), [("acme.com/scope".into(), vec!["read".into()])].into());
        let expected = User { name: "ann".into(), uid: None, groups: vec!["a".into(), "b".into()], extra };
        assert_eq!(user("proxy", 2029, &headers), Some(expected));
        assert_eq!(user("proxy", 2031, &headers), None);
        assert_eq!(user("another", 2029, &headers), None);
        assert_eq!(user("proxy", 2029, &HeaderMap::new()), None);
    }
}
