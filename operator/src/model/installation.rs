//! What the installation of Weir, and not a resource, decides.

use std::ffi::OsStr;

use clap::error::ErrorKind;
use k8s_openapi::api::networking::v1::NetworkPolicySpec;
use weir_protocol::token::GatewayKey;

#[derive(Clone, Debug)]
pub struct Installation {
    pub pods: PodOptions,
    /// Where clients reach the gateways, with no slash at its end. `None` if there are none.
    pub gateway_url: Option<String>,
    pub serves_custom_metrics: bool,
    /// Whether the operator may list and watch nodes.
    pub watches_nodes: bool,
}

/// What every model pod gets.
#[derive(Clone, Debug, clap::Args)]
pub struct PodOptions {
    /// The image that holds weir-sidecar
    #[arg(long, env = "WEIR_SIDECAR_IMAGE", value_name = "IMAGE")]
    pub sidecar_image: String,
    /// The image of the `weir` engine
    #[arg(long, env = "WEIR_SERVER_IMAGE", value_name = "IMAGE")]
    pub server_image: String,
    /// The pull policy of those two images [default: Kubernetes' own]
    #[arg(long, env = "WEIR_IMAGE_PULL_POLICY", value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: Option<String>,
    /// The only architecture that those two images hold, such as amd64 [default: any]
    #[arg(long, env = "WEIR_ARCHITECTURE", value_name = "NAME")]
    pub architecture: Option<String>,
    /// The hub behind hf:// sources
    #[arg(long, env = "WEIR_HUB_URL", value_name = "URL", default_value = "https://huggingface.co", value_parser = PublicUrl)]
    pub hub_url: reqwest::Url,
    /// The HTTP proxy for model downloads
    #[arg(long, env = "WEIR_DOWNLOAD_PROXY", value_name = "URL", hide_env_values = true, value_parser = PublicUrl)]
    pub download_proxy: Option<reqwest::Url>,
    /// A Secret in each service's namespace whose `url` is that proxy, with its user and password
    #[arg(long, env = "WEIR_DOWNLOAD_PROXY_SECRET", value_name = "NAME", conflicts_with = "download_proxy")]
    pub download_proxy_secret: Option<String>,
    /// The hosts that downloads reach without it, as in NO_PROXY
    #[arg(long, env = "WEIR_DOWNLOAD_NO_PROXY", value_name = "HOST,…", default_value = "")]
    pub download_no_proxy: String,
    /// A ConfigMap in each service's namespace whose `ca.crt` holds more authorities for downloads to trust
    #[arg(long, env = "WEIR_DOWNLOAD_CA_CONFIG_MAP", value_name = "NAME")]
    pub download_ca_config_map: Option<String>,
    /// Leave the model pods' user and groups to the cluster, as OpenShift requires
    #[arg(long, env = "WEIR_NO_FIXED_USER")]
    pub no_fixed_user: bool,
    /// A NetworkPolicy's spec, as JSON, to give each service's pods [default: none]
    #[arg(long, env = "WEIR_NETWORK_POLICY", value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<NetworkPolicySpec>(text))]
    pub network_policy: Option<NetworkPolicySpec>,
    #[arg(skip)]
    pub gateway_key: Option<GatewayKey>,
}

/// Parses a URL that every model pod will show. A plain function would have its value quoted in the error.
#[derive(Clone)]
struct PublicUrl;

impl clap::builder::TypedValueParser for PublicUrl {
    type Value = reqwest::Url;

    fn parse_ref(&self, _: &clap::Command, flag: Option<&clap::Arg>, text: &OsStr) -> Result<Self::Value, clap::Error> {
        let flag = flag.and_then(clap::Arg::get_long).unwrap_or_default();
        let refusal = |problem: &str| clap::Error::raw(ErrorKind::InvalidValue, format!("--{flag} {problem}\n"));
        let url: reqwest::Url = text.to_string_lossy().parse().map_err(|_| refusal("is not a URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(refusal("holds a user or a password, which every model pod would show. Use a Secret"));
        }
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn a_password_in_a_url_is_refused_without_being_quoted() {
        let parse = |flag: &str, url: &str| {
            let arguments = ["operator", "--sidecar-image=a", "--server-image=b", flag, url];
            PodOptions::augment_args(clap::Command::new("operator")).try_get_matches_from(arguments)
        };
        for flag in ["--download-proxy", "--hub-url"] {
            assert!(parse(flag, "http://host.test:3128").is_ok());
            let error = parse(flag, "http://me:hunter2@host.test:3128").unwrap_err().to_string();
            assert!(error.contains(flag) && !error.contains("hunter2"), "{error}");
        }
    }
}
