//! A certificate authority that lives as long as one test.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM.
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> anyhow::Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        Ok(Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// `name` is its common name and its host name.
    pub fn issue(&self, name: &str) -> anyhow::Result<Issued> {
        let (mut parameters, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
        parameters.distinguished_name.push(DnType::CommonName, name);
        Ok(Issued { certificate: parameters.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

impl Issued {
    pub fn identity(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }
}
