find_path(PACENOTE_ZSTD_INCLUDE zstd.h REQUIRED)
find_library(PACENOTE_ZSTD_LIBRARY zstd REQUIRED)

# Back ends register themselves, so linking the engine brings them all.
pacenote_module(engine USES backend onnx passes precision accuracy vision cpu cuda LIBRARIES ${PACENOTE_ZSTD_LIBRARY})
target_include_directories(pn_engine PRIVATE ${PACENOTE_ZSTD_INCLUDE})
