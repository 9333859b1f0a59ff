//! What the installation of Weir, and not a resource, decides.

use k8s_openapi::api::networking::v1::NetworkPolicySpec;

#[derive(Clone, Debug)]
pub struct Installation {
    pub pods: PodOptions,
    /// Where clients reach the gateways, with no slash at its end. `None` if there are none.
    pub gateway_url: Option<String>,
    pub serves_custom_metrics: bool,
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
    /// The hub behind hf:// sources
    #[arg(long, env = "WEIR_HUB_URL", value_name = "URL", default_value = "https://huggingface.co")]
    pub hub_url: reqwest::Url,
    /// The HTTP proxy for model downloads
    #[arg(long, env = "WEIR_DOWNLOAD_PROXY", value_name = "URL", hide_env_values = true)]
    pub download_proxy: Option<reqwest::Url>,
    /// The hosts that downloads reach without it, as in NO_PROXY
    #[arg(long, env = "WEIR_DOWNLOAD_NO_PROXY", value_name = "HOST,…", default_value = "")]
    pub download_no_proxy: String,
    /// A NetworkPolicy's spec, as JSON, to give each service's pods [default: none]
    #[arg(long, env = "WEIR_NETWORK_POLICY", value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<NetworkPolicySpec>(text))]
    pub network_policy: Option<NetworkPolicySpec>,
}
