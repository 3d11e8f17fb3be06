//! Reads the YAML that users write, however they saved it.
//!
//! No error repeats anything from the file, since any value may be a password.

use serde::de::DeserializeOwned;
use serde_saphyr::NonFiniteFloatPolicy;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A byte-order mark selects UTF-16, as PowerShell writes it.
pub fn text(bytes: &[u8]) -> Result<String, Error> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into()),
        (_, _, true) => Err(Error("it is not UTF-8 or UTF-16 text".into())),
    }
}

/// Every document that is not empty.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, Error> {
    // An unquoted password such as 12e4567 would otherwise be refused as too large a number.
    let options =
        serde_saphyr::options! { non_finite_float_policy: NonFiniteFloatPolicy::AsString };
    serde_saphyr::from_multiple_with_options(&text(bytes)?, options).map_err(explain)
}

/// The only document, or `None` if the file has none.
pub fn document<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>, Error> {
    let mut documents = documents(bytes)?;
    match documents.len() {
        0 | 1 => Ok(documents.pop()),
        count => Err(Error(format!(
            "it has {count} YAML documents, and must have one"
        ))),
    }
}

fn explain(error: serde_saphyr::Error) -> Error {
    use serde_saphyr::Error::*;
    let problem = match error.without_snippet() {
        SerdeUnknownField { expected, .. } => {
            let known = expected.join(", ");
            format!("an unknown field; those known here are {known}")
        }
        SerdeMissingField { field, .. } => format!("{field} is missing"),
        DuplicateMappingKey { .. } => "a key is given twice".into(),
        NullIntoString { .. } => "an empty value; fill it in, quote it or remove its key".into(),
        InvalidScalar { ty: "boolean", .. } => "the value must be true or false".into(),
        _ => {
            "this is not YAML of the expected form; indent with spaces, and quote passwords".into()
        }
    };
    Error(match error.location() {
        Some(at) => format!("line {}, column {}: {problem}", at.line(), at.column()),
        None => problem,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::Value;

    use super::*;

    type Map = BTreeMap<String, String>;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "name: é\npassword: 12e4567\n";
        let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
        let forms: [Vec<u8>; 6] = [
            clean.into(),
            marked.clone().into(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
            format!("{clean}---\n").into(),
            format!("---\n# empty\n---\n{clean}...\n").into(),
        ];
        for form in forms {
            let read: Map = document(&form).unwrap().unwrap();
            assert_eq!([&read["name"], &read["password"]], ["é", "12e4567"]);
            assert!(document::<Value>(&form).is_ok());
        }
        assert_eq!(document::<Map>(b" \n# nothing\n"), Ok(None));
    }

    #[test]
    fn a_mistake_is_named_without_its_value() {
        for (file, expected) in [
            (&b"a: hush\n---\nb: hush"[..], "2 YAML documents"),
            (b"a: hush\xff", "not UTF-8"),
            (
                b"a: hush\na: hush",
                "line 2, column 1: a key is given twice",
            ),
            (b"a: *hush", "quote passwords"),
            (b"a: [hush]", "line 1"),
        ] {
            let error = document::<Map>(file).unwrap_err().to_string();
            assert!(
                error.contains(expected) && !error.contains("hush"),
                "{error}"
            );
        }
    }
}
