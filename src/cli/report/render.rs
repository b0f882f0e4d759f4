//! The report as text and as CSV.

use std::fmt::{self, Display, Formatter};

use super::{Report, Row, Totals};
use crate::model::text::{clip, clock, count, some_of, table};
use crate::model::time::Period;

/// The JSON has them all.
const MOST_NODES: usize = 10;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Totals { repairs, cured, relapsed, failed, node_hours, .. } = self.summary;
        writeln!(f, "From {} to {}: {}.", clock(self.from), clock(self.to), count(repairs, "repair"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "! {warning}."))?;
        if repairs == 0 {
            return Ok(());
        }
        writeln!(f, "{cured} cured a fault, of which {relapsed} relapsed within a day. {failed} failed.")?;
        writeln!(f, "Nodes were out of service for {node_hours:.1} hours in all.")?;
        let head =
            ["FAULT", "ACTION", "REPAIRS", "CURED", "RELAPSED", "FAILED", "CANCELLED", "MEDIAN RECOVERY", "NODE-HOURS"];
        let rows =
            self.rows.iter().map(|row| cells(row, str::to_owned, |seconds| Period::seconds(seconds).to_string()));
        write!(f, "\n{}", table([head.map(String::from)].into_iter().chain(rows)))?;
        if self.failing_nodes.is_empty() {
            return Ok(());
        }
        let head = ["KEEPS FAILING", "POOL", "TIMES", "FAULTS"].map(String::from);
        let rows = self.failing_nodes.iter().take(MOST_NODES);
        let rows = rows.map(|it| [it.node.to_string(), it.pool.to_string(), it.times.to_string(), some_of(&it.faults)]);
        write!(f, "\n{}", table([head].into_iter().chain(rows)))?;
        match self.failing_nodes.len().saturating_sub(MOST_NODES) {
            0 => Ok(()),
            more => writeln!(f, "and {more} more, which `-o json` lists"),
        }
    }
}

fn cells(Row { fault, action, totals }: &Row, text: fn(&str) -> String, time: fn(u64) -> String) -> [String; 9] {
    [
        text(fault),
        text(action),
        totals.repairs.to_string(),
        totals.cured.to_string(),
        totals.relapsed.to_string(),
        totals.failed.to_string(),
        totals.cancelled.to_string(),
        totals.median_recovery_seconds.map(time).unwrap_or_default(),
        format!("{:.2}", totals.node_hours),
    ]
}

pub fn csv(rows: &[Row]) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let head = "fault,action,repairs,cured,relapsed,failed,cancelled,medianRecoverySeconds,nodeHours";
    writer.write_record(head.split(','))?;
    for row in rows {
        writer.write_record(cells(row, as_text, |seconds| seconds.to_string()))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet may take anything that does not begin with a letter for a formula, a number or a date.
/// In some countries it also splits a row at each semicolon, even inside what is one cell here.
fn as_text(cell: &str) -> String {
    let cell = clip(cell, 300).replace(';', ",");
    if cell.starts_with(char::is_alphabetic) { cell } else { format!("'{cell}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_of_the_csv_can_be_taken_for_a_formula_or_a_number() {
        let faults = ["CRIProblem", "=1+1", " @SUM(A1)", "-2", "1e5", "a;=1", "a\"\n=1"];
        let rows = faults.map(|fault| Row { fault: fault.into(), action: "Reboot".into(), totals: Totals::default() });
        let text = csv(&rows).unwrap();
        let read = csv::Reader::from_reader(text.as_bytes()).into_records().map(|row| row.unwrap()[0].to_owned());
        assert_eq!(Vec::from_iter(read), ["CRIProblem", "'=1+1", "'@SUM(A1)", "'-2", "'1e5", "a,=1", "a\" =1"]);
    }
}
