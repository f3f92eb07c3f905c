# Back ends register themselves, so linking the engine brings them all.
set(uses backend)
foreach(module onnx passes precision accuracy vision cpu cuda)
  if(TARGET pn_${module})
    list(APPEND uses ${module})
  endif()
endforeach()
pacenote_module(engine USES ${uses})
