//! To and from JSON and YAML, and JMESPath.

use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};

use crate::data::{Dict, Time, Val, float_repr, json_float};
use crate::jinja::args::room;
use crate::jinja::{Args, Fault, Res, fail, operators};
use crate::parse::{json, scalar, yaml};
use crate::{Diagnostic, Value, limits};

pub fn apply(name: &str, value: &Val, args: &Args) -> Res<Option<Val>> {
    let file = "the text".into();
    let invalid = |fault: Diagnostic| Fault::invalid(fault.message);
    Ok(Some(match (name, value.as_str()) {
        ("to_json" | "to_nice_json" | "tojson", _) => to_json(name, value, args)?,
        ("to_yaml" | "to_nice_yaml", _) => to_yaml(name == "to_nice_yaml", value, args)?,
        ("from_json", _) => {
            inert(&json::parse(value.string()?, &file, &mut Vec::new()).map_err(invalid)?.value)?
        }
        ("from_yaml", Some(text)) => {
            inert(&yaml::parse(text, &file, &mut Vec::new()).map_err(invalid)?.value)?
        }
        ("from_yaml_all", Some(text)) => {
            let documents = yaml::parse_all(text, &file, &mut Vec::new()).map_err(invalid)?;
            inert(&Val::list(documents.into_iter().map(|(_, node)| node.value)))?
        }
        ("from_yaml" | "from_yaml_all", None) => value.clone(),
        ("json_query", _) => query(value, args.bind(["expr"])?[0].str()?)?,
        _ => return Ok(None),
    }))
}

/// Parsed text is data: nothing in it is a template.
fn inert(value: &Val) -> Res<Val> {
    Ok(match value {
        _ if !value.meta().raw => value.clone(),
        Val::List(list) | Val::Tuple(list) => {
            Val::list(list.read().iter().map(inert).collect::<Res<Vec<_>>>()?)
        }
        Val::Dict(dict) => {
            Val::dict(dict.read().iter().map(|(k, v)| Ok((k.clone(), inert(v)?))).collect::<Res<Vec<_>>>()?)
        }
        Val::Sealed(_) => return fail("the text holds a vault value"),
        text => text.string()?.into(),
    })
}

fn query(value: &Val, expression: &str) -> Res<Val> {
    // The library recurses for each of these.
    if expression.matches(['(', '[', '{', '!', '&', '|', '.', '*', '<', '>', '=']).count() > limits::DEPTH {
        return Err(Fault::too_deep());
    }
    // Python's library takes a literal that is not JSON for a string, and Ansible's manual relies on it.
    let literal = |(i, part): (usize, &str)| match i % 2 == 1
        && serde_json::from_str::<serde_json::Value>(part).is_err()
    {
        true => serde_json::Value::from(part.trim_start()).to_string(),
        false => part.to_string(),
    };
    let expression = expression.split('`').enumerate().map(literal).collect::<Vec<_>>().join("`");
    let expression =
        jmespath::compile(&expression).map_err(|_| Fault::invalid("the query is not valid JMESPath"))?;
    let found = expression
        .search(value.export().to_json())
        .map_err(|_| Fault::invalid("the query does not fit the data"))?;
    let json = serde_json::to_value(&*found).map_err(|_| Fault::invalid("the query does not give data"))?;
    Ok(Val::import(&Value::from_json(&json), false))
}

fn entries(dict: &Dict, sorted: bool) -> Res<Vec<(Val, Val)>> {
    let mut entries = dict.read().iter().map(|(key, value)| (key.clone(), value.clone())).collect();
    if sorted {
        operators::sort(&mut entries, false)?;
    }
    Ok(entries)
}

struct Json {
    indent: Option<usize>,
    sorted: bool,
    ascii: bool,
    /// Between items, and after a key.
    separators: [String; 2],
    out: String,
}

fn to_json(name: &str, value: &Val, args: &Args) -> Res<Val> {
    let [indent, sorted, ascii, separators, ..] = args.bind([
        "indent",
        "sort_keys",
        "ensure_ascii",
        "separators",
        "vault_to_text",
        "preprocess_unsafe",
    ])?;
    let indent =
        (indent.given().is_some() || name == "to_nice_json").then(|| indent.size_or(4)).transpose()?;
    let separators = match separators.given().map(Val::items).transpose()?.as_deref() {
        Some([item, key]) => [item.string()?, key.string()?].map(String::from),
        _ => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let mut json = Json {
        indent,
        sorted: sorted.flag(name != "to_json"),
        ascii: ascii.flag(true),
        separators,
        out: String::new(),
    };
    json.value(value, 0)?;
    if name != "tojson" {
        return Ok(Val::Verbatim(json.out.into()));
    }
    Ok("<>&'".chars().fold(json.out, |text, c| text.replace(c, &format!("\\u{:04x}", u32::from(c)))).into())
}

impl Json {
    fn value(&mut self, value: &Val, depth: usize) -> Res<()> {
        let (brackets, members): (_, Vec<(Option<Val>, Val)>) = match value {
            Val::List(list) | Val::Tuple(list) => {
                (['[', ']'], list.read().iter().map(|item| (None, item.clone())).collect())
            }
            Val::Dict(dict) => {
                (['{', '}'], entries(dict, self.sorted)?.into_iter().map(|(k, v)| (Some(k), v)).collect())
            }
            scalar => {
                match scalar {
                    Val::Float(f) => self.out.push_str(&json_float(*f)),
                    Val::None | Val::Bool(_) | Val::Int(_) => self.out.push_str(&scalar.json_key()),
                    Val::Time(at @ Time::At(..)) => self.string(&at.to_string().replace(' ', "T")),
                    text => self.string(&text.text()),
                }
                return Ok(());
            }
        };
        self.out.push(brackets[0]);
        for (i, (key, member)) in members.iter().enumerate() {
            self.out.push_str(if i > 0 { &self.separators[0] } else { "" });
            self.line(depth + 1)?;
            if let Some(key) = key {
                self.string(&key.json_key());
                self.out.push_str(&self.separators[1]);
            }
            self.value(member, depth + 1)?;
        }
        if !members.is_empty() {
            self.line(depth)?;
        }
        self.out.push(brackets[1]);
        Ok(())
    }

    fn line(&mut self, depth: usize) -> Res<()> {
        if let Some(indent) = self.indent {
            self.out.extend(["\n", &" ".repeat(room(indent * depth, 1)?)]);
        }
        room(self.out.len(), 1).map(drop)
    }

    fn string(&mut self, text: &str) {
        for c in serde_json::Value::from(text).to_string().chars() {
            if c < '\x7f' || !self.ascii {
                self.out.push(c);
            } else {
                c.encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|unit| self.out.push_str(&format!("\\u{unit:04x}")));
            }
        }
    }
}

fn to_yaml(nice: bool, value: &Val, args: &Args) -> Res<Val> {
    let [indent, width, sorted, flow, start, end] =
        args.bind(["indent", "width", "sort_keys", "default_flow_style", "explicit_start", "explicit_end"])?;
    let mut events =
        vec![Event::stream_start(Encoding::Utf8), Event::document_start(None, &[], !start.flag(false))];
    yaml_events(
        value,
        sorted.flag(true),
        if nice { Some(false) } else { flow.given().map(Val::truthy) },
        &mut events,
    )?;
    events.extend([Event::document_end(!end.flag(false)), Event::stream_end()]);

    let (mut out, mut emitter) = (Vec::new(), Emitter::new());
    emitter.set_output_string(&mut out);
    emitter.set_unicode(true);
    emitter.set_indent(indent.size_or(if nice { 4 } else { 2 })? as i32);
    emitter.set_width(width.int_or(80)?.clamp(-1, i32::MAX.into()) as i32);
    events
        .into_iter()
        .try_for_each(|event| emitter.emit(event))
        .map_err(|error| Fault::invalid(error.problem()))?;
    drop(emitter);
    Ok(Val::Verbatim(String::from_utf8_lossy(&out).into()))
}

/// Without a choice of `flow`, a collection of scalars goes on one line.
fn yaml_events(value: &Val, sorted: bool, flow: Option<bool>, events: &mut Vec<Event>) -> Res<()> {
    let inline = flow.unwrap_or(value.meta().depth <= 1);
    let (start, members, end) = match value {
        Val::List(list) | Val::Tuple(list) => {
            let style = if inline { SequenceStyle::Flow } else { SequenceStyle::Block };
            (Event::sequence_start(None, None, true, style), list.read().to_vec(), Event::sequence_end())
        }
        Val::Dict(dict) => {
            let members = entries(dict, sorted)?.into_iter().flat_map(|(key, value)| [key, value]).collect();
            let style = if inline { MappingStyle::Flow } else { MappingStyle::Block };
            (Event::mapping_start(None, None, true, style), members, Event::mapping_end())
        }
        _ => {
            let text = match value {
                Val::Float(f) if !f.is_finite() => {
                    float_repr(*f).replace("inf", ".inf").replace("nan", ".nan")
                }
                Val::Float(f) if !float_repr(*f).contains('.') => float_repr(*f).replace('e', ".0e"),
                other => other.json_key(),
            };
            let date = matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, b'0'..=b'9']);
            let ambiguous = value.as_str().is_some()
                && (scalar::resolve(&text).is_some() || date || text == "<<" || text == "=");
            events.push(Event::scalar(None, None, &text, !ambiguous, true, ScalarStyle::Plain));
            return Ok(());
        }
    };
    events.push(start);
    members.iter().try_for_each(|member| yaml_events(member, sorted, flow, events))?;
    events.push(end);
    Ok(())
}
