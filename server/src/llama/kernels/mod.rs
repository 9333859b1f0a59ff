//! Puts Weir's kernels in the place of llama.cpp's for a step of a few tokens, on a CPU with AVX2.
#![expect(unsafe_code, reason = "it works on llama.cpp's graph")]

mod attention;
mod product;

use std::ffi::{c_int, c_void};

use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_sys_2::{
    GGML_OP_CUSTOM, GGML_OP_FLASH_ATTN_EXT, GGML_OP_MUL_MAT, GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_Q8_0, ggml_nbytes,
    ggml_tensor, llama_context_params,
};

use attention::{Attention, GROUP, Inputs, ROW_STEP, Rows};
use product::Activations;

/// From this many tokens, llama.cpp works in tiles, which is better for a prompt.
const TILED_TOKENS: i64 = 64;
const ALL_THREADS: c_int = -1;

/// It gets the node, the thread's number, and how many threads there are.
type Compute = unsafe extern "C" fn(*mut ggml_tensor, c_int, c_int, *mut c_void);

/// ggml's `ggml_custom_op_params`, and then the scale of attention's scores.
#[repr(C)]
struct Operation {
    compute: Compute,
    tasks: c_int,
    unused: *mut c_void,
    scale: f32,
}

/// Only for a context that is all on the CPU.
pub fn install(parameters: LlamaContextParams) -> LlamaContextParams {
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")) {
        return parameters;
    }
    // SAFETY: the one has the other as its only field, and `transmute` checks that their sizes are equal.
    unsafe {
        let mut raw = std::mem::transmute::<LlamaContextParams, llama_context_params>(parameters);
        raw.cb_eval = Some(replace);
        std::mem::transmute::<llama_context_params, LlamaContextParams>(raw)
    }
}

/// llama.cpp asks about each node before it computes the graph. `false` says that its result need not be shown.
unsafe extern "C" fn replace(node: *mut ggml_tensor, _is_asking: bool, _: *mut c_void) -> bool {
    // SAFETY: no thread computes yet. A node's sources are null, or live as long as it does.
    let (node, sources) = unsafe { (&mut *node, (*node).src.map(|source| source.as_ref())) };
    let compute: Compute = match node.op {
        GGML_OP_FLASH_ATTN_EXT if is_plain_attention(node, &sources) => attend,
        GGML_OP_MUL_MAT if is_plain_product(node, &sources) => multiply,
        _ => return false,
    };
    let scale = f32::from_bits(node.op_params[0].cast_unsigned());
    let operation = Operation { compute, tasks: ALL_THREADS, unused: std::ptr::null_mut(), scale };
    node.op = GGML_OP_CUSTOM;
    // SAFETY: there is room for 64 bytes.
    unsafe { node.op_params.as_mut_ptr().cast::<Operation>().write_unaligned(operation) };
    false
}

/// Anything else, such as sinks or a cap on scores, stays with llama.cpp.
fn is_plain_attention(node: &ggml_tensor, sources: &[Option<&ggml_tensor>]) -> bool {
    let [Some(queries), Some(keys), Some(values), Some(mask), others @ ..] = sources else { return false };
    let [_scale, bias, cap, _precision, options @ ..] = node.op_params;
    let has_extras =
        others.iter().any(Option::is_some) || [bias, cap].iter().chain(&options).any(|&option| option != 0);
    let types_fit = queries.type_ == GGML_TYPE_F32
        && queries.nb[0] == 4
        && [keys, values, mask].iter().all(|tensor| tensor.type_ == GGML_TYPE_F16 && tensor.nb[0] == 2);
    let shapes_fit = [keys, values].iter().all(|tensor| tensor.ne[0] % ROW_STEP as i64 == 0)
        && keys.ne[2] == values.ne[2]
        && [queries.ne[3], mask.ne[2], mask.ne[3]] == [1; 3];
    !has_extras && types_fit && shapes_fit && queries.ne[1] < TILED_TOKENS
}

/// Each thread takes an equal run of the rows, ordered by head of the keys, then token, then query head.
unsafe extern "C" fn attend(node: *mut ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    // SAFETY: `replace` has checked the sources and written the operation. They are complete, and nothing writes to them.
    let node = unsafe { &*node };
    let scale = unsafe { node.op_params.as_ptr().cast::<Operation>().read_unaligned() }.scale;
    let [queries, keys, values, mask] = [0, 1, 2, 3].map(|index| unsafe { View::new(&*node.src[index]) });

    let [_, tokens, heads] = queries.shape;
    let sharing = heads / keys.shape[2];
    let [mut row, end] = [thread, thread + 1].map(|thread| tokens * heads * thread as usize / threads as usize);
    let mut attention = Attention::default();
    while row < end {
        let (key_head, token, member) = (row / sharing / tokens, row / sharing % tokens, row % sharing);
        let first_head = key_head * sharing + member;
        let count = GROUP.min(sharing - member).min(end - row);
        let group: [&[f32]; GROUP] =
            std::array::from_fn(|index| queries.from(token, first_head + index.min(count - 1)));
        let mask = &mask.from(token, 0)[..keys.shape[1]];
        let inputs = Inputs { keys: keys.rows(key_head), values: values.rows(key_head), mask, scale };
        let width = values.shape[0];
        // SAFETY: the result is dense, by token and then head, and no other thread has these rows.
        // `install` has checked the processor.
        unsafe {
            let start = node.data.cast::<f32>().add((token * heads + first_head) * width);
            attention.attend(&group[..count], &inputs, std::slice::from_raw_parts_mut(start, count * width));
        }
        row += count;
    }
}

fn is_plain_product(node: &ggml_tensor, sources: &[Option<&ggml_tensor>]) -> bool {
    let [Some(weights), Some(activations), ..] = sources else { return false };
    // Weights that llama.cpp has rearranged for a kernel of its own have an `extra`.
    let types_fit = weights.type_ == GGML_TYPE_Q8_0
        && weights.extra.is_null()
        && weights.view_src.is_null()
        && activations.type_ == GGML_TYPE_F32
        && activations.nb[0] == 4;
    let are_matrices = [weights, activations].iter().all(|tensor| tensor.ne[2..] == [1, 1]);
    types_fit && are_matrices && node.op_params == [0; 16] && (1..TILED_TOKENS).contains(&activations.ne[1])
}

/// Each thread takes an equal run of the weights' rows.
unsafe extern "C" fn multiply(node: *mut ggml_tensor, thread: c_int, threads: c_int, _: *mut c_void) {
    // SAFETY: `replace` has checked the sources. They are complete, and nothing writes to them.
    let node = unsafe { &*node };
    let [weights, activations] = [0, 1].map(|index| unsafe { View::new(&*node.src[index]) });

    let [width, rows, _] = weights.shape;
    let tokens: Vec<_> = (0..activations.shape[1]).map(|token| &activations.from(token, 0)[..width]).collect();
    let [start, end] = [thread, thread + 1].map(|thread| rows * thread as usize / threads as usize);
    let output = node.data.cast::<f32>();
    // SAFETY: the result is dense, by token and then row, and no other thread has these rows.
    // `install` has checked the processor.
    unsafe {
        let activations = Activations::new(&tokens);
        for row in start..end {
            activations.multiply(weights.from(row, 0), |token, product| output.add(token * rows + row).write(product));
        }
    }
}

/// A tensor's first three dimensions.
struct View<'a> {
    bytes: &'a [u8],
    shape: [usize; 3],
    strides: [usize; 4],
}

impl<'a> View<'a> {
    /// # Safety
    /// The tensor is in host memory, and does not change meanwhile.
    unsafe fn new(tensor: &'a ggml_tensor) -> Self {
        let bytes = unsafe { std::slice::from_raw_parts(tensor.data.cast(), ggml_nbytes(tensor)) };
        Self { bytes, shape: [0, 1, 2].map(|index| tensor.ne[index] as usize), strides: tensor.nb }
    }

    /// From the start of a row to the end of the tensor.
    fn from<T: bytemuck::Pod>(&self, row: usize, head: usize) -> &'a [T] {
        bytemuck::cast_slice(&self.bytes[row * self.strides[1] + head * self.strides[2]..])
    }

    fn rows(&self, head: usize) -> Rows<'a> {
        Rows { numbers: self.from(0, head), width: self.shape[0], stride: self.strides[1] / self.strides[0] }
    }
}
