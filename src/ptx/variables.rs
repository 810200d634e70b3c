//! Having a module's code use the `__device__` variables of another module.

use super::edits::Edits;
use super::lexer::tokens;
use super::syntax::Module;

/// The `__constant__` word that is to hold the address of a variable.
pub(crate) fn address_of(variable: &str) -> String {
    format!("warptune_at_{variable}")
}

impl Module<'_> {
    /// Its text, with each of these variables reached through [its address](address_of).
    pub fn with_variables_elsewhere(&self, variables: &[&str]) -> Vec<u8> {
        let (all, mut edits) = (tokens(self.text), Edits::default());
        let Some(header) = all.windows(2).find(|pair| pair[0].text == ".address_size") else {
            return self.text.into();
        };
        let declare = |name: &&str| format!(" .visible .const .align 8 .u64 {};", address_of(name));
        edits.after(header[1].end(), variables.iter().map(declare).collect());
        for function in self.functions.iter().filter(|function| function.brace > header[1].offset) {
            let start = all.partition_point(|token| token.offset < function.brace);
            let body = all[start..].iter().take_while(|token| token.offset < function.end);
            let uses = Vec::from_iter(body.filter(|token| variables.contains(&token.text)));
            let load = |name: &&str| {
                let at = address_of(name);
                format!(" .reg .b64 %{at}; ld.const.u64 %{at}, [{at}]; cvta.to.global.u64 %{at}, %{at};")
            };
            let used = variables.iter().filter(|name| uses.iter().any(|token| token.text == **name));
            edits.after(function.brace + 1, used.map(load).collect());
            uses.iter()
                .for_each(|it| edits.replace(it.offset..it.end(), format!("%{}", address_of(it.text))));
        }
        edits.print(self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_uses_in_code_are_changed_and_no_line_moves() {
        let ptx = ".address_size 64\n.global .u32 n;\n.global .u64 p = generic(n);\n.entry k() {\nld.global.u32 %r, [n+4]; }\n.entry idle() { ret; }";
        let text = String::from_utf8(Module::parse(ptx.as_bytes()).with_variables_elsewhere(&["n"])).unwrap();
        let lines = Vec::from_iter(text.lines());
        assert_eq!(lines[2], ".global .u64 p = generic(n);");
        assert!(lines[3].contains("ld.const.u64 %warptune_at_n, [warptune_at_n];"));
        assert_eq!(lines[4..], ["ld.global.u32 %r, [%warptune_at_n+4]; }", ".entry idle() { ret; }"]);
    }
}
