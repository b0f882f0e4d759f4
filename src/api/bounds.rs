//! Makes the CRDs' schemas refuse the numbers and times that the types cannot hold.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};

/// The format `date-time` alone lets through the end of the year 9999, endless fractions and offsets such as +99:99.
const TIME: &str = r"^[0-8][0-9-]{9}T[0-9:]{8}(\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$";

pub fn tighten(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas =
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    schemas.for_each(tighten_schema);
    crd
}

fn tighten_schema(schema: &mut JSONSchemaProps) {
    match schema.format.as_deref() {
        Some("date-time") => schema.pattern = Some(TIME.into()),
        Some("uint32") => schema.maximum = Some(u32::MAX.into()),
        _ => {}
    }
    schema.properties.iter_mut().flat_map(|properties| properties.values_mut()).for_each(tighten_schema);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        tighten_schema(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        tighten_schema(value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn unbounded(schema: &Value) -> Vec<&Value> {
        // The API server itself holds an integer to 64 bits.
        let is_narrow = schema["type"] == "integer" && schema["format"] != "int64";
        let is_open = is_narrow && (schema["minimum"].is_null() || schema["maximum"].is_null())
            || schema["format"] == "date-time" && schema["pattern"].is_null();
        let fields = schema.as_object().into_iter().flat_map(|fields| fields.values());
        fields.flat_map(unbounded).chain(is_open.then_some(schema)).collect()
    }

    #[test]
    fn every_number_and_time_is_bounded() {
        for crd in crate::api::definitions() {
            assert_eq!(unbounded(&json!(crd.spec.versions[0].schema)), [] as [&Value; 0]);
        }
    }
}
