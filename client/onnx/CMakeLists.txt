find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

hone_library(hone_onnx
             SOURCES dim.cc dimensions.cc formulas.cc fourier.cc graph.cc import.cc interpolation.cc
                     loops.cc model_file.cc node.cc order.cc progressions.cc shapes.cc stages.cc
                     states.cc steps.cc window.cc operators/recurrent.cc operators/running.cc
                     workload_writer.cc writing_states.cc operators/columns.cc operators/determinant.cc
                     operators/elementwise.cc operators/fused_attention.cc operators/fusions.cc
                     operators/grids.cc operators/indexing.cc operators/layout.cc
                     operators/losses.cc operators/normalisation.cc operators/onnx_runtime.cc
                     operators/products.cc operators/quantisation.cc operators/reductions.cc
                     operators/regions.cc operators/resize.cc operators/scatters.cc
                     operators/selections.cc operators/sequences.cc operators/signals.cc
                     operators/sources.cc operators/block_quantisation.cc
                     operators/grouped_attention.cc blocked_product.cc
                     operators/transformers.cc operators/windows.cc
             DEPS hone_einsum hone_files hone_reference hone_workload)
# Only the messages: the library's checker and shape inference refuse opsets newer than itself.
target_link_libraries(hone_onnx PRIVATE onnx_proto)
set_source_files_properties(model_file.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
