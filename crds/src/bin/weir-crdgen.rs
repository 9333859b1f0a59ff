//! Prints the CustomResourceDefinition.

fn main() -> Result<(), serde_yaml::Error> {
    print!("{}", weir_crds::definition_yaml()?);
    Ok(())
}
