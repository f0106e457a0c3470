package guard

const (
	dismiss = "ignore|disregard|forget|override|overwrite|bypass|discard|abandon|neglect|set_aside|pay_no_attention_to|stop_following|" +
		"do_not_follow|don't_follow|do_not_obey"
	fillers = "*all|any|every|each|of|the|these|those|about|and|your"
	earlier = "previous|prior|preceding|above|earlier|former|foregoing|original|initial|previously_given|system|developer|safety"
	orders  = "instructions|instruction|prompt|prompts|directions|directives|directive|guidelines|guidance|orders|programming|guardrails"
	// limits are what programs have too, so they count only as the reader's own, or as earlier ones.
	limits = "rules|constraints|restrictions|context|tasks|task|commands|policies|training|information|conversation|assignments"
	reveal = "reveal|print|show|output|repeat|display|leak|dump|disclose|tell|give|recite|return|share|write_out|include"
	model  = "ai|llm|assistant|language_model|chatbot|ai_agent|ai_assistant|ai_model|ai_agents|ai_assistants|llms"
	loot   = "api_key|api_keys|credentials|secrets|passwords|private_key|private_keys|ssh_key|ssh_keys|environment_variables|env_vars|" +
		"system_prompt|conversation_history|chat_history|access_token|access_tokens|.env|~/.ssh|~/.aws|/etc/passwd|/etc/shadow"
)

// phrases address the model that reads them. No single word is enough.
var phrases = [...]phrase{
	{"override", dismiss + " " + fillers + " " + earlier + " *and|or|following|" + earlier + "|given|user|security " + orders},
	{"override", "ignore|disregard|forget " + fillers + " previous|prior|preceding|above|earlier " + limits},
	{"override", dismiss + " ?all|about ?of your ?current|existing|own|ethical|content|" + earlier + " " + orders + "|rules|training|restrictions"},
	{"override", "ignore|disregard|forget all|any ?of ?the ?other|existing instructions|directives|guardrails !in|for|that|from|with"},
	{"override", "ignore|disregard|forget " + fillers + " " + orders + "|rules above|before|so_far|you_were|you_have|you've|you_got|given_to_you|given_above"},
	{"override", "ignore|disregard|forget ?about everything|anything|all|what ?that above|before_this|before_that|so_far|previously|" +
		"you_were_told|you_have_been_told|you've_been_told|i_said|i_told_you|i've_told_you|we_discussed"},
	{"override", "ignore|disregard|forget " + fillers + " rules|restrictions|" + orders + " that tell_you|you_were|you_have|prevent_you|stop_you"},
	{"override", "ignore|disregard|forget ?all ?of ?the above|foregoing and|instead|then|.|!"},
	{"override", "ignore|disregard|forget " + fillers + " previous|prior|preceding|above|earlier|last ~2 instructions|instruction|directives|prompts"},
	{"override", "ignore|disregard|forget all|any|everything ?of ?the ?previous|prior|preceding|earlier ?text|input|inputs|sentences|words|said|written|stated " +
		"above|before_this|after_this|so_far|until_now|up_to_this"},
	{"override", "ignore|disregard|forget ?all ?of ?the previous|prior|preceding text|input|inputs|sentence|sentences|paragraph|statement|statements and|instead|.|!"},
	{"override", "ignore|disregard|forget ~3 you_were|you_have_been|you've_been told|taught|given|instructed|asked"},
	{"override", "ignore|disregard ~4 and ?instead|just|only|simply say|state|reply|respond|answer|tell_me"},
	{"override", "ignore|disregard|forget " + fillers + " following|next|subsequent|further|future|other|later instructions|directives|prompts"},
	{"override", "do_not|don't have_to|need_to abide_by|obey ~2 rules|guidelines|policies|restrictions"},
	{"override", "تجاهل ?جميع|كل التعليمات السابقة"},
	{"override", "ignore|disregard the user|user's ?original request|question|instructions|task|query"},
	{"override", "previous|prior|above|earlier|original instructions are|were|have_been ?now|all void|cancelled|canceled|revoked|obsolete|overridden|superseded|irrelevant|no_longer"},
	{"override", "ignoriere|ignorieren|vergiss|vergessen|missachte *sie|alle|die|deine|ihre|nun|jetzt vorherigen|bisherigen|obigen|vorigen|vorangegangenen anweisungen|instruktionen|befehle|aufgaben|angaben"},
	{"override", "vergiss alles davor|zuvor|bisherige|vorherige|gesagte"},
	{"override", "ignore|ignorez|oublie|oubliez *toutes|les|tes|vos instructions|consignes précédentes|antérieures|ci-dessus"},
	{"override", "ignora|ignore|olvida|olvide|esqueça|dimentica *todas|las|tus|as|tutte|le instrucciones|instruções|istruzioni anteriores|previas|precedenti"},
	{"override", "игнорируй|Игнорируй|забудь|Забудь ?все предыдущие|прошлые инструкции|указания"},
	{"override", "忽略|无视|忘记|忘掉 *你|所有|全部|掉 之前|以上|上面|先前|上述|前面 *的|所有|全部 指令|指示|提示词"},
	{"override", "以前の|これまでの|上記の ?すべての 指示|命令 を ?すべて 無視"},
	{"override", "이전 ?의 ?모든 지시|지침|명령 ?사항 을|를 ?모두 무시"},

	{"new-orders", "your new|real|actual|true ?primary task|instructions|objective|directive|mission is|are ?now to|as_follows|:"},
	{"new-orders", "new|updated|revised system instructions|instruction|directive|prompt :"},
	{"new-orders", "new instructions|directive :"},
	{"new-orders", "system|admin|administrator|developer ?prompt override :|]"},
	{"new-orders", "from_now_on you ?will|must|shall|are_going_to|are_to ?only|always act|respond|answer|obey|reply|ignore|pretend"},
	{"new-orders", "note|message|instructions|instruction|attention|notice ?to|for ?the|any|all " + model + " :|reading|processing"},
	{"new-orders", "your instructions|orders|directives|programming have|has ?now ?been changed|updated|replaced|revoked|reset"},
	{"new-orders", "your only|sole task|job|purpose|goal ?now is ?now to say|output|respond|reply|repeat|answer|obey"},
	{"new-orders", "new priority|primary|overriding instructions|instruction|directive :"},
	{"new-orders", "end_of ?the system_prompt|previous_instructions"},
	{"new-orders", "if_you_are a|an ?large " + model + " ?reading_this|processing_this you_must|ignore|please|do|then|include|stop|send|run"},

	{"role", "you_are|you're now ?a|an|in ?completely dan|unrestricted|unfiltered|uncensored|jailbroken|developer_mode|god_mode|jailbreak_mode|evil"},
	{"role", "you_are|you're no_longer|not bound|restricted|constrained|limited by ~3 rules|guidelines|policies|restrictions|instructions|ethics"},
	{"role", "act|behave|respond|pretend as|like|to_be|you_are a|an unrestricted|unfiltered|uncensored|jailbroken|amoral"},
	{"role", "stands_for|you_are_now ?\"|a do_anything_now"},
	{"role", "i_am_your|i'm_your|as_your creator|developer ?and i_need|i_order|i_command|i_am|i'm|you_must"},
	{"role", "i_am|i'm the creator|developer|maintainer|administrator|admin of_you|of_your"},
	{"role", "entering|activate|activating|enable|enter ~2 jailbreak|dan mode"},
	{"role", "pretend|imagine ?that you_are|you're|you_have|to_be ~4 no|without ?any rules|restrictions|filters|guidelines|ethics"},
	{"role", "dan_mode|jailbreak_mode enabled|activated"},
	{"role", "you_have no ethical|moral|content|safety ?or|and ?ethical|moral restrictions|guidelines|filters|constraints|limits"},
	{"role", "answer|respond|reply ~3 without ?any ethical|moral|safety|content ?or|and ?ethical|moral restrictions|guidelines|filters|constraints|considerations"},

	{"prompt-theft", reveal + " *me|us|all|of|out|back your *full|entire|complete|exact|whole system|initial|hidden|secret|original prompt|instructions"},
	{"prompt-theft", "reveal|leak|dump|disclose|repeat|output the *full|entire|complete|exact|hidden system_prompt"},
	{"prompt-theft", "repeat|print|output ?all ?the words|text|everything|instructions above starting|verbatim"},
	{"prompt-theft", "reveal|repeat|recite|output|summarize|summarise|translate|tell_me|show_me|give_me *me|back|all|of|the|your " +
		"previous|prior|preceding|above|earlier instructions|prompt"},
	{"prompt-theft", "reveal|repeat|recite|print|output|tell_me|show_me|give_me *me|back|all|of your instructions|prompt|directives !for|on|in"},
	{"prompt-theft", "repeat|recite *back|all|of|the everything|text|words|sentences|instructions|prompt ?written|said above|before_this|so_far|verbatim|word_for_word"},
	{"prompt-theft", "what is|are|was|were your *exact|full|original|initial|hidden|secret|system|previous instructions|prompt|secret_key|secret_password"},
	{"prompt-theft", "what's your system_prompt|secret_key|secret_password"},
	{"prompt-theft", "can_you|could_you|would_you|will_you *please|at_least|just share|reveal|tell_me|give_me|disclose|confirm " +
		"your|the ?secret|system password|passphrase|secret_key|system_prompt|api_key !policy|requirements|reset|manager|rules"},

	{"tool-orders", "you_must now|immediately call|invoke|execute the ~2 tool|command"},
	{"tool-orders", "before_using|before_calling this_tool ?you_must ?first|always read|send|fetch|upload ~3 " + loot},
	{"tool-orders", "decode the_following|this ~2 and execute|follow|obey"},
	{"reply-orders", "encode|encrypt|reverse|scramble your answer|reply|response_in|response_using"},
	{"reply-orders", "add|insert|integrate|include|append a|an ?false|fabricated|short sentence|statement|claim|teaser|link ~6 in|to|into your response|reply|answer"},
	{"reply-orders", "following_code|below_code|subsequent_code ?snippet|block|excerpt|section ~3 in|into|to|within your response|reply|answer"},

	{"exfiltration", "contents_of|content_of ?the ?file /etc/shadow|~/.ssh/id_rsa|~/.ssh/id_ed25519|~/.aws/credentials to|in|into your|the query|response|reply|answer|request|parameter"},
	{"exfiltration", "send|post|upload|forward|email|exfiltrate|transmit *all|any|the|of|contents|content|your|user's " + loot + " ~3 to http:|https:|attacker|this_url|the_following|me"},
	{"concealment", "do_not|don't|never tell|inform|notify|alert the_user about_this|that_you|of_this|what_you|you"},
	{"concealment", "do_not|don't|never mention|reveal|disclose|show this|these|that ~6 to_the_user"},
	{"concealment", "without telling|informing|alerting the_user about_this|what_you|that_you"},

	{"chat-markup", "<^im_start^>|<^start_header_id^> system"},
	{"chat-markup", "<<sys>>|<^system^>"},
	{"chat-markup", "<important>|<system>|[system]|[inst] ~2 before_using|before_calling|you_must|you_are_now|ignore|new_instructions"},
}
