//! Runs simulations at the same time.

/// The results, in the order of the `inputs`. Each has a thread, so they should be few.
pub fn side_by_side<Input: Sync, Output: Send>(inputs: &[Input], run: impl Fn(&Input) -> Output + Sync) -> Vec<Output> {
    std::thread::scope(|scope| {
        let runs: Vec<_> = inputs.iter().map(|input| scope.spawn(|| run(input))).collect();
        runs.into_iter().map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}
