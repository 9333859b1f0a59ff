//! `kubectl weir replay`.

use std::path::Path;

use serde_json::Value;

use crate::harness::command;

async fn replay(trace: &Path, flags: &str) -> Result<String, String> {
    let output = command("kubectl-weir", "replay").arg(trace).args(flags.split_whitespace()).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[tokio::test]
async fn it_prints_every_policy_and_writes_a_page_that_needs_nothing_else() {
    let (folder, mut dice) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (trace, page) = (folder.path().join("<b>day.csv"), folder.path().join("page.html"));
    // Ten minutes of each hour are four times as busy.
    let times =
        std::iter::successors(Some(0.0), |time: &f64| Some(time + if time % 3600.0 < 3000.0 { 1.0 } else { 0.25 }));
    let rows = times.take(15_000).map(|time| format!("{time},{},{}\n", dice.u32(100..4000), dice.u32(10..400)));
    std::fs::write(&trace, "seconds,prompt_tokens,output_tokens\n".to_owned() + &rows.collect::<String>()).unwrap();

    let table = replay(&trace, &format!("--html {}", page.display())).await.unwrap();
    let policies: Vec<_> = table
        .lines()
        .skip_while(|line| !line.starts_with("POLICY"))
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(policies, ["POLICY", "weir", "static", "hpa", "kpa", "ray", "kubeai"]);
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.matches("<svg").count() == 4 && page.contains("&lt;b&gt;day.csv"));
    assert!(["http", "<script", "NaN", "null"].iter().all(|text| !page.contains(text)));

    let figures = async |flags: &str| {
        let json: Value = serde_json::from_str(&replay(&trace, &format!("--json {flags}")).await.unwrap()).unwrap();
        ["mean_replicas", "attainment"].map(|field| json[field].as_f64().unwrap())
    };
    let (weir, few, enough) =
        (figures("").await, figures("--policy static --replicas 1").await, figures("--policy static").await);
    assert!(table.contains(&format!("weir      {:.2}", weir[0])));
    assert!(
        (few[0] - 1.0).abs() < 1e-9 && few[1] < 0.5 && enough[1] >= 0.95 && weir[0] < enough[0],
        "{weir:?} {few:?} {enough:?}"
    );
    assert!(figures("--cold-start 10s").await[1] > figures("--cold-start 3m").await[1]);
}

#[tokio::test]
async fn a_bad_trace_or_flag_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "seconds,prompt_tokens,output_tokens\n0,1,1\n1,x,1\n").unwrap();
    assert!(replay(file.path(), "").await.unwrap_err().contains("line 3, column 2 (prompt_tokens)"));
    assert!(replay(file.path(), "--policy best").await.unwrap_err().contains("weir, static, hpa"));
    std::fs::write(&file, "seconds,model,prompt_tokens,output_tokens\n0,a,1,1\n1,b,1,1\n").unwrap();
    assert!(replay(file.path(), "--gpus auto").await.unwrap_err().contains("no column named service"));
    assert!(replay(Path::new("absent.csv"), "").await.unwrap_err().contains("cannot read absent.csv"));
}

#[tokio::test]
async fn a_fleet_needs_fewer_gpus_than_its_peaks_and_one_fewer_misses_the_target() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, page) = (folder.path().join("fleet.csv"), folder.path().join("page.html"));
    // Each is busy while the other is not.
    let row = |tick: u32| {
        let is_first = (tick < 14_400) != tick.is_multiple_of(12);
        format!("{},{},1500,200\n", if is_first { "<early>" } else { "late" }, f64::from(tick) / 4.0)
    };
    let rows: String = (0..28_800).map(row).collect();
    std::fs::write(&trace, format!("service,seconds,prompt_tokens,output_tokens\n{rows}")).unwrap();
    let json = async |flags: &str| -> Value {
        serde_json::from_str(&replay(&trace, &format!("--json {flags}")).await.unwrap()).unwrap()
    };

    let sized = json(&format!("--gpus auto --html {}", page.display())).await;
    let gpus = sized["gpus"].as_u64().unwrap();
    assert!(sized["meets_target"] == true && sized["services"].as_array().unwrap().len() == 2 && gpus < 8, "{sized}");
    assert_eq!(json(&format!("--gpus {}", gpus - 1)).await["meets_target"], false);
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("<svg") && page.contains("&lt;early&gt;") && !page.contains("NaN"));
    assert!(json(&format!("--gpus {gpus} --flex 1000,200")).await["busy"].as_f64() > sized["busy"].as_f64());
}
