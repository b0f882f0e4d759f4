use super::*;

const CHECKPOINTS: [Checkpoint; 9] = [Consider, Restart, Cordon, KeepCordon, Admit, Mark, Evict, Send, MarkAgain];

fn as_markdown(number: usize, row: &Row) -> String {
    let applies = CHECKPOINTS.map(|at| if row.at.contains(&at) { "●" } else { "" }).join(" | ");
    let if_repairing = match row.if_repairing {
        _ if !row.at.iter().any(|at| [Mark, Evict, Send].contains(at)) => "",
        Interrupt | Cancel | GiveUp => "Cancelled",
        CancelIfStable => "Cancelled if it stays clear",
        Hold => "Held",
    };
    format!("| {number} | {} | {applies} | {if_repairing} |\n", row.must_hold).replace("  ", " ")
}

#[test]
fn the_how_it_works_page_shows_the_table_as_it_is() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/how-it-works.md")).unwrap();
    let rows: String = TABLE.iter().enumerate().map(|(index, row)| as_markdown(index + 1, row)).collect();
    assert!(
        page.contains(&format!("|\n{rows}\n")),
        "the table in docs/how-it-works.md should have these rows:\n{rows}"
    );
}
