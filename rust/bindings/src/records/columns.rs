//! Turns records into columns.

use pyo3::prelude::*;
use pyo3::types::{PyDateTime, PyList, PySet, PyTzInfo, PyTzInfoAccess};

use crate::object::Object;
use crate::selector::Path;

/// Gives what a selector reads from each record, and the set of those values' types. An aware
/// `datetime` counts as a `tzinfo`.
#[pyfunction]
pub fn column_of<'py>(
    records: &Bound<'py, PyList>,
    selector: Bound<'py, PyAny>,
) -> PyResult<(Vec<Object>, Bound<'py, PySet>)> {
    let (py, path) = (records.py(), Path::new(selector)?);
    let (mut values, types) = (Vec::with_capacity(records.len()), PySet::empty(py)?);
    let mut recent = [(std::ptr::null_mut(), false); 2];
    for record in records {
        let value = path.read(&record.into())?;
        let moment = value.bind().cast_exact::<PyDateTime>();
        let is_aware = moment.is_ok_and(|moment| moment.get_tzinfo().is_some());
        if !recent.contains(&(value.class(), is_aware)) {
            recent = [(value.class(), is_aware), recent[0]];
            types.add(match is_aware {
                true => py.get_type::<PyTzInfo>(),
                false => value.bind().get_type(),
            })?;
        }
        values.push(value);
    }
    Ok((values, types))
}
