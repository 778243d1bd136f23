//! The derive macro that [`burn-kerf`](https://docs.rs/burn-kerf) exports.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input, parse_quote};

/// Implements `burn_kerf::Traced` for a struct whose fields all have it.
#[proc_macro_derive(Traced)]
pub fn traced(input: TokenStream) -> TokenStream {
    let DeriveInput { ident, mut generics, data, .. } = parse_macro_input!(input);
    let Data::Struct(data) = data else {
        return Error::new(ident.span(), "only a struct can derive `Traced`").into_compile_error().into();
    };
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(::burn_kerf::Traced)));
    let (fields, (parameters, arguments, bounds)) =
        (Vec::from_iter(data.fields.members()), generics.split_for_impl());
    TokenStream::from(quote! {
        impl #parameters ::burn_kerf::Traced for #ident #arguments #bounds {
            fn take_apart(self, parts: &mut ::burn_kerf::Parts) {
                #(::burn_kerf::Traced::take_apart(self.#fields, parts);)*
            }

            fn put_together(parts: &mut ::burn_kerf::Parts) -> Self {
                Self { #(#fields: ::burn_kerf::Traced::put_together(parts),)* }
            }
        }
    })
}
