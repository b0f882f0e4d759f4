//! One metric's series, counted for a single scrape and written as Prometheus's text.
//!
//! The `prometheus` crate takes over a kilobyte for each series that it renders, and a large cluster has thousands.
//! A collector of our own would still take about 500 bytes for each, because it must hand over a copy of every label.

use std::collections::BTreeMap;

pub struct Family<'a, const N: usize> {
    labels: [&'static str; N],
    series: BTreeMap<[&'a str; N], u64>,
}

impl<'a, const N: usize> Family<'a, N> {
    pub fn new(labels: [&'static str; N]) -> Self {
        Self { labels, series: BTreeMap::new() }
    }

    pub fn add(&mut self, values: [&'a str; N], count: u64) {
        *self.series.entry(values).or_default() += count;
    }

    pub fn write_counter(self, page: &mut String, name: &str, help: &str) {
        self.write(page, "counter", name, help);
    }

    pub fn write_gauge(self, page: &mut String, name: &str, help: &str) {
        self.write(page, "gauge", name, help);
    }

    /// For a counter that is counted in parts, so that its series are never in memory together.
    pub fn write_counter_in_parts(parts: impl Iterator<Item = Self>, page: &mut String, name: &str, help: &str) {
        let mut parts = parts.filter(|part| !part.series.is_empty());
        parts.next().into_iter().for_each(|first| first.write_counter(page, name, help));
        parts.for_each(|part| part.write_series(page, name));
    }

    fn write(self, page: &mut String, kind: &str, name: &str, help: &str) {
        if !self.series.is_empty() {
            page.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
        }
        self.write_series(page, name);
    }

    fn write_series(self, page: &mut String, name: &str) {
        for (values, count) in self.series {
            page.push_str(name);
            for (index, (label, value)) in self.labels.into_iter().zip(values).enumerate() {
                page.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
                value.chars().for_each(|c| match c {
                    '"' | '\\' => page.extend(['\\', c]),
                    '\n' => page.push_str("\\n"),
                    _ => page.push(c),
                });
                page.push('"');
            }
            page.extend([if N == 0 { " " } else { "} " }, &count.to_string(), "\n"]);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{IntCounterVec, IntGauge, Opts, Registry, TextEncoder};

    use super::*;

    #[test]
    fn the_text_is_what_the_prometheus_crate_would_write() {
        let (mut page, registry) = (String::new(), Registry::new());
        let theirs = IntCounterVec::new(Opts::new("a_total", "A."), &["fault", "pool"]).unwrap();
        let mut ours = Family::new(["fault", "pool"]);
        for (values, count) in [(["F", "b"], 2), (["F", "a"], 0), (["F", "b"], 3), (["\"\\\n\t池", ""], 1)] {
            theirs.with_label_values(&values).inc_by(count);
            ours.add(values, count);
        }
        ours.write_counter(&mut page, "a_total", "A.");
        let mut plain = Family::new([]);
        plain.add([], 0);
        plain.write_gauge(&mut page, "b", "B.");
        Family::new(["pool"]).write_gauge(&mut page, "c", "With no series, it is left out.");

        registry.register(Box::new(theirs)).unwrap();
        registry.register(Box::new(IntGauge::new("b", "B.").unwrap())).unwrap();
        assert_eq!(page, TextEncoder.encode_to_string(&registry.gather()).unwrap());
    }
}
