//! Writes the CustomResourceDefinitions and the manual's page of fields. Run it in the repository's root.

use std::fs;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (name, text) in weir_crds::definition_files()? {
        fs::write(format!("crds/{name}"), &text)?;
        fs::write(format!("charts/weir/files/crds/{name}"), &text)?;
    }
    Ok(fs::write("docs/reference.md", weir_crds::reference())?)
}
