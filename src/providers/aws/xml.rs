//! Reads single values from EC2's replies.
//!
//! Elements are found at any depth, because EC2 and the gateway before it wrap the same error in different elements.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

/// Reads up to the start of the next element of that name.
fn seek<'a>(reader: &mut Reader<&'a [u8]>, name: &str) -> Option<BytesStart<'a>> {
    loop {
        match reader.read_event().ok()? {
            Event::Start(tag) if tag.local_name().as_ref() == name => return Some(tag),
            Event::Eof => return None,
            _ => {}
        }
    }
}

fn reader(xml: &str) -> Reader<&[u8]> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    reader
}

pub fn has_element(xml: &str, name: &str) -> bool {
    seek(&mut reader(xml), name).is_some()
}

/// The text of the first element at `path`, in which each name is looked for inside the element before it.
pub fn text(xml: &str, path: &[&str]) -> Option<String> {
    let Some((name, rest)) = path.split_first() else {
        return unescape(xml.trim()).ok().map(String::from);
    };
    let mut reader = reader(xml);
    let tag = seek(&mut reader, name)?;
    let content = reader.read_text(tag.name()).ok()?;
    text(&content.into_inner(), rest)
}

/// The text of every element of that name.
pub fn all_texts(xml: &str, name: &str) -> Vec<String> {
    let mut reader = reader(xml);
    let next = || {
        let tag = seek(&mut reader, name)?;
        text(&reader.read_text(tag.name()).ok()?.into_inner(), &[])
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_at_any_depth_but_only_inside_its_parent() {
        for (xml, want) in [
            ("<?xml version='1.0'?><r xmlns='x'><name>a</name><state><name> b </name></state></r>", Some("b")),
            ("<state kind='x'><name>&apos;a&apos; &lt; b</name></state>", Some("'a' < b")),
            ("<r><state/><name>a</name></r>", None),
            ("<r><!-- <state><name>a</name></state> --></r>", None),
            ("<state><name>cut sh", None),
            ("Bad Gateway", None),
        ] {
            assert_eq!(text(xml, &["state", "name"]).as_deref(), want, "{xml}");
        }
    }

    #[test]
    fn an_element_is_known_by_its_whole_name_even_when_it_is_empty() {
        assert!(has_element("<Done xmlns='x'/>", "Done"));
        assert!(!has_element("<DoneBadly>Done</DoneBadly>", "Done"));
    }
}
