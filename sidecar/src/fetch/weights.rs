//! Leaves out the weights that a repository holds a second time, in a form that the engine will not load.

/// Any of these at the top means that the weights are there as safetensors.
const SAFETENSORS: [&str; 3] = ["model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"];
/// Other folders may hold parts of the model, such as a pooling layer.
const OTHER_FORMS_FOLDERS: [&str; 6] = ["original/", "onnx/", "openvino/", "coreml/", "metal/", "checkpoint-"];
/// Other files that end in `.bin` or `.pt` may be further heads of the model.
const OTHER_FORMS_PREFIXES: [&str; 5] = ["pytorch_model", "tf_model", "flax_model", "rust_model", "consolidated"];
const OTHER_FORMS_SUFFIXES: [&str; 4] = [".gguf", ".onnx", ".onnx_data", ".tflite"];

/// `name` gives each file's path within the repository. Returns whether any was left out.
pub fn keep_safetensors<T>(files: &mut Vec<T>, name: impl Fn(&T) -> &str) -> bool {
    let before = files.len();
    if files.iter().any(|file| SAFETENSORS.contains(&name(file))) {
        files.retain(|file| !is_other_form(name(file)));
    }
    files.len() < before
}

fn is_other_form(name: &str) -> bool {
    let prefixes: &[&str] = if name.contains('/') { &OTHER_FORMS_FOLDERS } else { &OTHER_FORMS_PREFIXES };
    prefixes.iter().any(|prefix| name.starts_with(prefix)) || OTHER_FORMS_SUFFIXES.iter().any(|it| name.ends_with(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_copy_is_left_out() {
        let needed = "config.json model-00001-of-00002.safetensors model.safetensors.index.json tokenizer.model \
            sparse_linear.pt 2_Dense/pytorch_model.bin";
        let twice = "pytorch_model-00001-of-00002.bin pytorch_model.bin.index.json consolidated.safetensors \
            original/consolidated.00.pth onnx/model.onnx_data tf_model.h5 q4/model.gguf";
        let kept = |names: &str| {
            let mut files: Vec<_> = names.split(' ').collect();
            keep_safetensors(&mut files, |name| name);
            files.join(" ")
        };
        assert_eq!(kept(&format!("{twice} {needed}")), needed);
        assert_eq!(kept(twice), twice);
    }
}
