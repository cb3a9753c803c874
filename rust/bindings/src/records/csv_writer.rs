//! Writes rows as CSV text.

use npipeline_core::csv::{write_cell, write_quoted};
use pyo3::gc::PyVisit;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{
    PyBytes, PyDateTime, PyFloat, PyInt, PyString, PyTimeAccess, PyTuple, PyTzInfoAccess,
};

use super::times::spell_naive;
use crate::call::call;
use crate::object::{Object, Traversal};

/// Gathers rows as UTF-8. The commonest types are written here, and `to_text` spells the rest.
#[pyclass(module = "npipeline._core")]
pub struct CsvWriter {
    delimiter: u8,
    to_text: Object,
    output: Vec<u8>,
}

impl CsvWriter {
    fn write_value(&mut self, value: Bound<'_, PyAny>) -> PyResult<()> {
        if value.is_none() {
            return Ok(());
        }
        // Otherwise a number or a time might need quotes.
        if matches!(self.delimiter, b',' | b';' | b'\t' | b'|') && self.write_plain(&value) {
            return Ok(());
        }
        let py = value.py();
        let text = if value.is_exact_instance_of::<PyString>()
            || value.is_exact_instance_of::<PyFloat>()
        {
            value.str()?
        } else if value.is_exact_instance_of::<PyDateTime>() {
            value.call_method0(intern!(py, "isoformat"))?.cast_into()?
        } else {
            call(&self.to_text, &[value.into()])?
                .into_bound(py)
                .cast_into()?
        };
        write_cell(&mut self.output, text.to_str()?.as_bytes(), self.delimiter);
        Ok(())
    }

    /// Writes just what Python would, or nothing.
    fn write_plain(&mut self, value: &Bound<'_, PyAny>) -> bool {
        if value.is_exact_instance_of::<PyInt>()
            && let Ok(number) = value.extract::<i64>()
        {
            self.output
                .extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        } else if let Ok(float) = value.cast_exact::<PyFloat>()
            && (1e-4..1e15).contains(&float.value().abs())
        {
            self.output
                .extend_from_slice(ryu::Buffer::new().format_finite(float.value()).as_bytes());
        } else if let Ok(moment) = value.cast_exact::<PyDateTime>()
            && moment.get_microsecond() == 0
            && moment.get_tzinfo().is_none()
        {
            self.output.extend_from_slice(&spell_naive(moment));
        } else {
            return false;
        }
        true
    }

    fn write_values(&mut self, row: &Bound<'_, PyTuple>) -> PyResult<()> {
        for (index, value) in row.iter().enumerate() {
            if index > 0 {
                self.output.push(self.delimiter);
            }
            self.write_value(value)?;
        }
        Ok(())
    }
}

#[pymethods]
impl CsvWriter {
    #[new]
    fn new(delimiter: u8, to_text: Object) -> Self {
        Self {
            delimiter,
            to_text,
            output: Vec::new(),
        }
    }

    /// Adds a row, or nothing if it raises. Returns how many bytes are waiting.
    #[pyo3(signature = (row, /))]
    fn write(&mut self, row: &Bound<'_, PyTuple>) -> PyResult<usize> {
        let start = self.output.len();
        self.write_values(row)
            .inspect_err(|_| self.output.truncate(start))?;
        // Readers pass over a blank row, so one of empty values shows that it is meant.
        let is_blank = |byte: &u8| *byte == self.delimiter || byte.is_ascii_whitespace();
        if self.output[start..].iter().all(is_blank) {
            let blank = self.output.split_off(start);
            let first = blank.iter().position(|byte| *byte == self.delimiter);
            let (first, others) = blank.split_at(first.unwrap_or(blank.len()));
            write_quoted(&mut self.output, first);
            self.output.extend_from_slice(others);
        }
        self.output.push(b'\n');
        Ok(self.output.len())
    }

    /// Hands over the waiting bytes.
    fn take<'py>(&mut self, py: Python<'py>) -> Bound<'py, PyBytes> {
        let bytes = PyBytes::new(py, &self.output);
        self.output.clear();
        bytes
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Traversal {
        self.to_text.visit(visit)
    }
}
