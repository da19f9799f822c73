package main

import (
	"fmt"
	"go/types"
	"iter"
	"reflect"
	"strings"
)

// features maps each thing that an importer can lean on, such as a function or
// a field, to its type. A named type is spelled as the type that its name stands
// for in today's code, so that moving it behind an alias changes nothing.
func (m module) features(today module) map[string]string {
	d := describer{today: today, features: map[string]string{}}
	for path, pkg := range m {
		d.features[path] = "package " + pkg.Name()
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				d.object(path+"."+name, object)
			}
		}
	}
	return d.features
}

type describer struct {
	today    module
	features map[string]string
}

func (d describer) object(name string, object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		// Reason codes and the like are constants, so the value counts too.
		d.features["const "+name] = d.spell(object.Type()) + " = " + object.Val().ExactString()
	case *types.Func:
		d.features["func "+name] = d.spell(object.Type())
	case *types.Var:
		d.features["var "+name] = d.spell(object.Type())
	case *types.TypeName:
		d.declaredType(name, object.Type())
	}
}

func (d describer) declaredType(name string, t types.Type) {
	if types.Comparable(t) {
		d.features["== on "+name] = ""
	}
	if _, ok := t.Underlying().(*types.Struct); ok {
		d.features["type "+name] = "struct"
		d.fields(name, t, t, map[types.Type]bool{})
	} else {
		d.features["type "+name] = d.spell(t.Underlying())
	}
	for receiver, t := range map[string]types.Type{name: t, "*" + name: types.NewPointer(t)} {
		for method := range types.NewMethodSet(t).Methods() {
			if method.Obj().Exported() {
				d.features["method ("+receiver+")."+method.Obj().Name()] = d.spell(method.Type())
			}
		}
	}
}

// fields describes the fields that outer has from part, which is outer itself
// or a type embedded in it. A composite literal cannot name a promoted field.
func (d describer) fields(name string, outer, part types.Type, seen map[types.Type]bool) {
	if pointer, ok := part.Underlying().(*types.Pointer); ok {
		part = pointer.Elem()
	}
	s, ok := part.Underlying().(*types.Struct)
	if !ok || seen[s] {
		return
	}
	seen[s] = true
	for i := range s.NumFields() {
		field := s.Field(i)
		if found, path, _ := types.LookupFieldOrMethod(outer, true, nil, field.Name()); found == field {
			// The tag holds a field's number and encoding in the ttrpc API.
			d.features["field "+name+"."+field.Name()] = strings.TrimSpace(d.spell(field.Type()) + " " + reflect.StructTag(s.Tag(i)).Get("protobuf"))
			if len(path) == 1 {
				d.features["literal key "+name+"."+field.Name()] = ""
			}
		}
		if field.Embedded() {
			d.fields(name, outer, field.Type(), seen)
		}
	}
}

// spell writes a type without its aliases and the names of its parameters.
func (d describer) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return d.spellName(t) + spellEach("[%s]", t.TypeArgs().Types(), d.spell)
	case *types.Basic:
		return types.Typ[t.Kind()].Name()
	case *types.TypeParam:
		return fmt.Sprint("T", t.Index())
	case *types.Pointer:
		return "*" + d.spell(t.Elem())
	case *types.Slice:
		return "[]" + d.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.spell(t.Elem()))
	case *types.Map:
		return "map[" + d.spell(t.Key()) + "]" + d.spell(t.Elem())
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + d.spell(t.Elem())
	case *types.Struct:
		return "struct" + spellEach("{%s}", t.Fields(), func(f *types.Var) string { return f.Name() + " " + d.spell(f.Type()) })
	case *types.Interface:
		if !t.IsMethodSet() {
			return t.String()
		}
		// A new method breaks whoever implements it, so all are spelled out.
		return "interface" + spellEach("{%s}", t.Methods(), func(m *types.Func) string { return m.Name() + " " + d.spell(m.Type()) })
	case *types.Signature:
		variable := func(v *types.Var) string { return d.spell(v.Type()) }
		parameters := spellEach("%s", t.Params().Variables(), variable)
		if t.Variadic() {
			parameters += "..."
		}
		constraints := spellEach("[%s]", t.TypeParams().TypeParams(), func(p *types.TypeParam) string { return d.spell(p.Constraint()) })
		return "func" + constraints + "(" + parameters + ")" + spellEach(" (%s)", t.Results().Variables(), variable)
	}
	return t.String()
}

func (d describer) spellName(t *types.Named) string {
	name := t.Obj()
	if name.Pkg() == nil { // error or comparable
		return name.Name()
	}
	if pkg := d.today[name.Pkg().Path()]; pkg != nil {
		if alias, ok := pkg.Scope().Lookup(name.Name()).(*types.TypeName); ok && alias.IsAlias() {
			target, ok := types.Unalias(alias.Type()).(*types.Named)
			if !ok || t.TypeParams().Len() == 0 {
				return d.spell(alias.Type())
			}
			name = target.Obj()
		}
	}
	return name.Pkg().Path() + "." + name.Name()
}

// spellEach puts a list into format. An empty list gives nothing.
func spellEach[T any](format string, items iter.Seq[T], spell func(T) string) string {
	var words []string
	for item := range items {
		words = append(words, spell(item))
	}
	if words == nil {
		return ""
	}
	return fmt.Sprintf(format, strings.Join(words, ", "))
}
