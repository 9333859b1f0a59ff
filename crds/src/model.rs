use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.sha256) || !self.source.matches('^hf://[^/]+/[^/]+/?$')",
    "message": "sha256 checks one file: name the file in source, or remove sha256",
}, {
    "rule": "!has(self.cacheClaim) || self.source.matches('^(hf|s3|gs|az|oci|https?)://')",
    "message": "only a download is cached: remove cacheClaim",
}]))]
pub struct Model {
    /// `hf://ORG/REPO[@REVISION][/FILE]`, `s3://BUCKET/PATH`, `gs://BUCKET/PATH`, `az://CONTAINER/PATH`, `oci://REGISTRY/REPO:TAG[/FILE]`, `http(s)://…`, `pvc://CLAIM/PATH`, or `file:///PATH` for a model that the engine's image holds.
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = source_rules()))]
    pub source: String,
    /// The file's SHA-256, checked before the engine starts. Without it, the hub's own is checked when it gives one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[0-9a-fA-F]{64}$')",
        "message": "write the 64 hexadecimal digits that sha256sum prints",
    }]))]
    pub sha256: Option<String>,
    /// A Secret for the download: a `token` for the hub or the URL's host, a bucket's variables such as `AWS_ACCESS_KEY_ID`, or a registry's `.dockerconfigjson`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: Option<String>,
    /// A PersistentVolumeClaim that downloads go to, once for all replicas. Without it, each pod downloads for itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub cache_claim: Option<String>,
}

/// What every source must look like.
pub fn source_rules() -> Value {
    json!([
        {
            "rule": "self.matches('^(hf|s3|gs|az|oci|https?|pvc|file)://')",
            "message": "start with hf://, s3://, gs://, az://, oci://, https://, http://, pvc:// or file://",
        },
        {
            "rule": r"!self.startsWith('hf://') || self.matches(r'^hf://[\w.-]+/[\w.-]+(@[^/\s]+)?(/[^/]+)*/?$')",
            "message": "write hf://ORG/REPO/FILE, or hf://ORG/REPO@REVISION/FILE",
        },
        {
            "rule": "!self.matches('^https?://') || isURL(self.split('#')[0]) && self.matches('^https?://[^/?#]')",
            "message": "write a URL such as https://HOST/PATH/model.gguf",
        },
        {
            "rule": r"!self.matches('^(s3|gs|az)://') || self.matches(r'^..://\w[-.\w]*(/[^/]+)*/?$')",
            "message": "write s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH. An endpoint and keys go in the Secret of model.secretName",
        },
        {
            "rule": r"!self.startsWith('oci://') || self.matches(r'^oci://[-.:\w\[\]]+(/[-._a-z0-9]+)+((:\w[-.\w]*|(:\w[-.\w]*)?@sha256:[0-9a-f]{64})(/[^/]+)*)?/?$')",
            "message": "write oci://REGISTRY/REPO:TAG or oci://REGISTRY/REPO@sha256:DIGEST, with REPO in lower case",
        },
        {
            "rule": "!self.startsWith('pvc://') || self.matches('^pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/[^/]+)+/?$')",
            "message": "write pvc://CLAIM/PATH",
        },
        {
            "rule": "!self.startsWith('file://') || self.matches('^file://(/[^/]+)+/?$')",
            "message": "write file:///PATH, with three slashes",
        },
        {
            "rule": r"!self.matches(r'/\.\.?(/|$)|[[:cntrl:]]|\s$')",
            "message": "remove any . or .. part, line break and trailing space",
        },
    ])
}
