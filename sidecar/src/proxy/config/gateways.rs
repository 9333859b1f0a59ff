//! Whose offers the proxy believes. An offer ranks by the age that it claims, so no ordinary client may make one.

use std::sync::Once;

use anyhow::ensure;
use weir_protocol::offer::{Offer, Sponsor, Terms};
use weir_protocol::settings::key_digest;
use weir_protocol::token::token_digest;

use super::args::ProxyArgs;

/// Who has sent a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Client,
    Gateway(Terms),
    /// It says that it is a gateway, and has not proved it. It ranks as a client, but does its own waiting and retries.
    Unproven,
}

impl Sender {
    pub fn terms(self) -> Option<Terms> {
        match self {
            Self::Gateway(terms) => Some(terms),
            Self::Client | Self::Unproven => None,
        }
    }
}

/// A Caller that a gateway has vouched for.
pub struct Vouched {
    pub caller: Sponsor,
    token: String,
}

impl Vouched {
    /// A `cache_salt` that no client can guess. `own` is the one that the request came with.
    pub fn cache_salt(&self, own: Option<&str>) -> String {
        let owner = format!("{} {}", self.caller.name, own.unwrap_or_default());
        hex::encode(&key_digest(&self.token, owner.as_bytes())[..16])
    }
}

pub enum Gateways {
    None,
    /// Whoever knows the token that has this digest.
    Holders(String),
    /// Whoever can reach the proxy, which is only the programs of this machine.
    Local,
}

impl Gateways {
    pub fn from_flags(args: &ProxyArgs) -> Self {
        match &args.gateway_token {
            Some(token) => Self::Holders(token_digest(token)),
            None if args.listen.ip().is_loopback() => Self::Local,
            None => Self::None,
        }
    }

    pub fn from_digest(digest: Option<String>) -> anyhow::Result<Self> {
        let Some(digest) = digest else { return Ok(Self::None) };
        ensure!(
            hex::decode(&digest).is_ok_and(|bytes| bytes.len() == 32),
            "gatewayTokenDigest is not 64 hexadecimal digits"
        );
        Ok(Self::Holders(digest.to_ascii_lowercase()))
    }

    pub fn sender_of(&self, offer: Option<&Offer>) -> Sender {
        static WARNING: Once = Once::new();
        match offer {
            None => Sender::Client,
            Some(offer) if self.made(offer) => Sender::Gateway(offer.terms),
            Some(_) => {
                WARNING.call_once(|| {
                    tracing::warn!("an offer lacks the gateways' token, and ranks as an ordinary request")
                });
                Sender::Unproven
            }
        }
    }

    /// A Caller needs no key here, so being on the same machine is no proof of one.
    pub fn vouched(&self, sender: Sender, offer: Option<Offer>) -> Option<Vouched> {
        let offer = offer.filter(|_| matches!((self, sender), (Self::Holders(_), Sender::Gateway(_))))?;
        Some(Vouched { caller: offer.caller?, token: offer.token? })
    }

    pub fn accept(&self, token: &str) -> bool {
        // The time that this takes tells of a digest, which is no secret.
        matches!(self, Self::Holders(digest) if token_digest(token) == *digest)
    }

    fn made(&self, offer: &Offer) -> bool {
        matches!(self, Self::Local) || offer.token.as_deref().is_some_and(|token| self.accept(token))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn only_a_proxy_that_others_cannot_reach_believes_an_offer_with_no_token() {
        for (flags, expected) in [
            ("--listen 127.0.0.1:80", [true, true, true]),
            ("--listen 0.0.0.0:80", [false, false, false]),
            ("--listen 0.0.0.0:80 --gateway-token right", [false, false, true]),
            ("--listen 127.0.0.1:80 --gateway-token right", [false, false, true]),
        ] {
            let words = "proxy --upstream http://engine.test --slots 1".split(' ').chain(flags.split(' '));
            let matches = ProxyArgs::augment_args(clap::Command::new("proxy")).get_matches_from(words);
            let gateways = Gateways::from_flags(&ProxyArgs::from_arg_matches(&matches).unwrap());
            let offer = |token: Option<&str>| Offer { token: token.map(Into::into), ..Offer::default() };
            assert_eq!([None, Some("wrong"), Some("right")].map(|token| gateways.made(&offer(token))), expected);
        }
    }

    #[test]
    fn a_token_or_a_digest_may_be_pasted_and_what_is_no_digest_is_refused() {
        let gateways = Gateways::from_digest(Some(token_digest("right\n").to_uppercase())).unwrap();
        assert!(gateways.made(&Offer { token: Some(" right".into()), ..Offer::default() }));
        assert!(Gateways::from_digest(Some("abcd".into())).is_err());
    }
}
