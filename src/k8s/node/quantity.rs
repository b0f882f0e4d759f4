//! Reads a count of a resource. The API server writes even a number of devices with a suffix, as in `1k`.

const SUFFIXES: [(&str, f64); 11] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
];

pub fn whole_units(quantity: &str) -> Option<i64> {
    let with_suffix = SUFFIXES.iter().find_map(|(suffix, factor)| Some((quantity.strip_suffix(suffix)?, *factor)));
    let (number, factor) = with_suffix.unwrap_or((quantity, 1.0));
    number.parse::<f64>().ok().map(|number| (number * factor) as i64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_of_a_quantity_is_read() {
        let read = ["8", "1k", "2Mi", "3500m", "1e3", "many"].map(super::whole_units);
        assert_eq!(read, [Some(8), Some(1000), Some(2_097_152), Some(3), Some(1000), None]);
    }
}
