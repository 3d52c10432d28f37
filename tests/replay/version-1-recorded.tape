{"tape":"otel-claude-agent","version":1}
{"block":"3a291a5b7098","value":{"signature":"scripted","thinking":"Look it up.","type":"thinking"}}
{"block":"4fc62f1ba730","value":{"id":"toolu_1","input":{"order":7},"name":"look_up","type":"tool_use"}}
{"block":"aeca3b0b5a95","value":{"name":"look_up","input_schema":{"type":"object"}}}
{"block":"8988e1787b76","value":{"type":"text","text":2},"lines":"text"}
"Be kind."
"Be brief."
{"block":"de0e4700d24f","value":{"type":"text","text":"Where is order 7?"}}
{"message":"4d42df3f00bc","after":null,"value":{"role":"user","content":["de0e4700d24f"]}}
{"call":1,"started_ms":0,"answered_ms":21,"ended_ms":69,"account":"1","retries":[529],"usage":{"input_tokens":5,"cache_read_input_tokens":0,"cache_creation_input_tokens":19,"cache_creation":{"ephemeral_5m_input_tokens":0,"ephemeral_1h_input_tokens":19},"output_tokens":38,"output_tokens_details":{"thinking_tokens":18},"service_tier":"standard"},"answer":{"id":"msg_7ef59dd432f6eb6f97c00160","model":"claude-sonnet-4-6","content":["3a291a5b7098","4fc62f1ba730"],"stop_reason":"tool_use"},"request":{"max_tokens":99,"messages":"4d42df3f00bc","model":"claude-sonnet-4-6","system":["8988e1787b76"],"tools":["aeca3b0b5a95"],"markers":[{"at":["system",0],"value":{"type":"ephemeral","ttl":"1h"}}]}}
{"block":"d8670af99a36","value":{"citations":null,"text":"It ships today.","type":"text"}}
{"message":"cf5b5fc4a649","after":"4d42df3f00bc","value":{"role":"assistant","content":["3a291a5b7098","4fc62f1ba730"]}}
{"block":"0a4e8ecc511b","value":{"type":"tool_result","tool_use_id":"toolu_1","content":"packed"}}
{"message":"30f4b68e470e","after":"cf5b5fc4a649","value":{"role":"user","content":["0a4e8ecc511b"]}}
{"call":2,"started_ms":80,"answered_ms":86,"ended_ms":134,"account":"1","usage":{"input_tokens":61,"cache_read_input_tokens":19,"cache_creation_input_tokens":0,"cache_creation":{"ephemeral_5m_input_tokens":0,"ephemeral_1h_input_tokens":0},"output_tokens":4,"service_tier":"standard"},"answer":{"id":"msg_9bcf5b48e912cc25afa4eb54","model":"claude-sonnet-4-6","content":["d8670af99a36"],"stop_reason":"end_turn"},"request":{"max_tokens":99,"messages":"30f4b68e470e","model":"claude-sonnet-4-6","system":["8988e1787b76"],"tools":["aeca3b0b5a95"],"markers":[{"at":["system",0],"value":{"type":"ephemeral","ttl":"1h"}}]}}
{"block":"78f1126cd195","value":{"type":"text","text":"And 8?"}}
{"message":"1efd207ed6fa","after":null,"value":{"role":"user","content":["78f1126cd195"]}}
{"call":3,"started_ms":136,"answered_ms":235,"ended_ms":235,"error":{"type":"invalid_request_error","message":"Too long.","status":400},"request":{"max_tokens":99,"messages":"1efd207ed6fa","model":"claude-sonnet-4-6","system":["8988e1787b76"],"tools":["aeca3b0b5a95"],"markers":[{"at":["system",0],"value":{"type":"ephemeral","ttl":"1h"}}]}}
{"calls":3}
