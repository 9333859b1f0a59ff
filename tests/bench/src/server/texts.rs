//! The prompts. A number makes each unlike all others from its first token, so that no cache finds it by chance.

use serde_json::{Value, json};

const TOPICS: [&str; 8] = ["rivers", "bridges", "bees", "glaciers", "railways", "bread", "comets", "lighthouses"];
const PLACES: [&str; 6] = ["Aldbrook", "Brinford", "Colmere", "Dunwater", "Eastlock", "Fenwick"];
const GOODS: [&str; 7] = ["barley", "timber", "wool", "slate", "cider", "salt", "paper"];

/// It has four misspelled words.
const DRAFT: &str = "The mill at the foot of the valley was built in the spring of a very wet year. Its owner, a careful \
    woman with no patience for waste, had the river measured every morning for a month before she agreed to the plans. \
    The weir that she paid for still stands. It raises the water by about two metres and sends a steady stream along a \
    stone channel to the wheel. In dry summers the miller closed the gate at night, so that the pond could fill agian \
    before dawn. In winter the danger was ice, which had to be broken by hand with long poles. The village grew around \
    the mill, and for a century nearly every family had someone who worked there. When the railway came, cheaper flour \
    arrived from the coast, and the wheel stoped for the first time in living memory. The building served as a barn, \
    then as a school, and later stood empty for many years. Today a small turbine sits where the wheel once turned. It \
    makes enough power for forty houses, and a fish ladder beside it lets the salmon reach the upper river. Visitors \
    can walk along the top of the weir on most days, but the path is closed wenever the water is high, and childern \
    must always stay with an adult.";

fn chat(system: &str, question: &str) -> Value {
    json!([{"role": "system", "content": system}, {"role": "user", "content": question}])
}

pub fn question(number: usize) -> Value {
    chat(
        &format!("{number} is your number. You are a helpful teacher."),
        &format!("Tell me about {}.", TOPICS[number % 8]),
    )
}

/// About 20 tokens for each rule.
fn rules(number: usize, count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let mut rule = || {
        let (goods, place) = (GOODS[random.usize(..GOODS.len())], PLACES[random.usize(..PLACES.len())]);
        format!(
            "Orders of {goods} for {place} leave from dock {} and take {} days.\n",
            random.u8(1..99),
            random.u8(2..9)
        )
    };
    format!(
        "{number} is your number. You work for a harbour. Its rules:\n{}",
        (0..count).map(|_| rule()).collect::<String>()
    )
}

pub fn after_shared_rules(number: usize, stream: usize) -> Value {
    chat(&rules(number, 50), &format!("Tell me about {}.", TOPICS[stream % 8]))
}

pub fn long(number: usize) -> Value {
    chat(&rules(number, 100), "Which dock is the busiest?")
}

pub fn edit(number: usize) -> String {
    format!("{number}. Original text:\n{DRAFT}\n\nThe same text with the spelling corrected:\nThe mill")
}
